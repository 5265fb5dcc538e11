// Says so above a table that is wider than the screen.

const overflows = new ResizeObserver((changes) => {
  for (const { target } of changes) target.previousElementSibling.hidden = target.scrollWidth <= target.clientWidth;
});
document.querySelectorAll(".scroll").forEach((table) => overflows.observe(table));
