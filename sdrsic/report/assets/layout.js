// The two measurements that report.css cannot make by itself.

function watch(selector, measure) {
  const observer = new ResizeObserver((changes) => changes.forEach(({ target }) => measure(target)));
  document.querySelectorAll(selector).forEach((element) => observer.observe(element));
}

// A table that is wider than the screen says so.
watch(".scroll", (table) => (table.previousElementSibling.hidden = table.scrollWidth <= table.clientWidth));

// The page scrolls whatever it goes to clear of the sticky bar, which may have wrapped onto several lines.
watch("nav", () => {
  const heights = [...document.querySelectorAll("nav")].map((bar) => bar.offsetHeight);
  document.documentElement.style.setProperty("--bar", `${Math.max(...heights)}px`);
});
