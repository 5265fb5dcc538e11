// Correcting captions, and saying truthfully what is saved.
// A server writes each correction to disk. A page without one keeps them in the browser's storage.

const UNCORRECTED = 500; // rows that are saved with the corrections, for training to hold out from
const unsaved = new Map(); // each row whose caption is not stored yet, with the reason if storing it failed
let corrected = DATA.corrected; // their number, if the server has more rows than the page
let writing = Promise.resolve();

// A correction belongs to a tile of one file and to the caption that it replaces, whichever page shows them.
const storageKey = (row) => `sdrsic ${JSON.stringify([row.file.content ?? row.file.name, row.before?.content, row.x, row.y, row.width, row.topic, row.before && row.centre, row.given])}`;

function restoreCorrections() {
  try {
    if (!localStorage.length && !rows.some(isCorrected)) return;
    for (const row of rows.filter((one) => !unsaved.has(one))) row.caption = localStorage.getItem(storageKey(row)) ?? row.given;
  } catch {} // storage is forbidden, which the first correction will report
}

async function store(row) {
  const { caption } = row;
  try {
    if (DATA.token) ({ corrected } = await (await ask("caption", { id: row.id, caption })).json());
    else if (caption === row.given) localStorage.removeItem(storageKey(row));
    else localStorage.setItem(storageKey(row), caption);
    if (caption === row.caption) unsaved.delete(row);
  } catch (error) {
    unsaved.set(row, DATA.token ? error.message : "This browser cannot keep corrections, so download them before you leave.");
  }
  showCorrections();
}

function showSaved(text, failed) {
  Object.assign($("saved"), { hidden: !text, textContent: text, className: failed ? "failed" : "" });
}

function showCorrections() {
  const count = corrected ?? rows.filter(isCorrected).length;
  const failure = [...unsaved.values()].find(Boolean);
  const kept = `${counted(count, "correction")} ${count === 1 ? "is" : "are"} ${DATA.token ? "saved on disk" : "kept in this browser"}.`;
  $("corrections").hidden = !count;
  $("corrections").textContent = `Save ${counted(count, "correction")}`;
  $("corrections").title = "Download a table for `sdrsic train`";
  if (DATA.token) $("corrections").textContent = "Corrections";
  showSaved(failure ? `Not saved. ${failure}` : unsaved.size ? "Saving…" : count ? kept : "", failure);
}

function showEditor() {
  $("original").hidden = !isCorrected(chosen);
  $("caption").style.height = "auto";
  $("caption").style.height = `${$("caption").scrollHeight + 2}px`;
}

// An empty caption corrects nothing.
function correct(text) {
  const row = chosen;
  row.caption = text.trim().replace(/\s+/g, " ") || row.original;
  unsaved.set(row, null);
  for (const one of unsaved.keys()) writing = writing.then(() => unsaved.has(one) && store(one));
  buttons.get(row)?.replaceChildren(...entry(row));
  $("facts").replaceChildren(...facts(row));
  showEditor();
  showCorrections();
}

function download(name, content) {
  const link = Object.assign(make("a"), { download: name, href: URL.createObjectURL(new Blob([content])) });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

async function downloadFromServer(name, path, body) {
  try {
    await writing;
    download(name, await (await ask(path, body)).blob());
  } catch (error) {
    showSaved(`Not exported. ${error.message}`, true);
  }
}

$("detail").addEventListener("chosen", showEditor);
$("caption").oninput = () => correct($("caption").value);
$("caption").onblur = () => chosen && ($("caption").value = chosen.caption);
$("caption").onkeydown = (event) => {
  if (event.key !== "Enter" || event.isComposing) return;
  event.preventDefault();
  $("detail").focus();
};
$("undo").onclick = () => {
  $("caption").value = chosen.original;
  correct("");
  $("caption").focus();
};
addEventListener("resize", () => chosen && showEditor());
addEventListener("beforeunload", (event) => unsaved.size && event.preventDefault());

if (!DATA.token) {
  restoreCorrections();
  addEventListener("storage", () => {
    for (const row of rows.filter((one) => !unsaved.has(one))) row.caption = row.given;
    restoreCorrections();
    refresh();
    showCorrections();
    if (chosen) choose(chosen);
  });
}
showCorrections();
