// A page whose rows come from an index: it asks the server to find things, and sends it each yes and no.

const [YES, NO, FOUND] = ["#22e06b", "#ff3b30", "#ffb300"];
const LAYER = (() => {
  const { colour, ...rest } = byNumber("Probability", (row) => row.probability, [], [0.5, 1]);
  const marks = [["Yes", YES], ["No", NO]];
  return { ...rest, marks, colour: (row) => (row.label === undefined ? colour(row) : row.label ? YES : NO) };
})();

const known = new Map(); // the rows that are shown, by their numbers in the index
const done = []; // the marks that can be undone
let question = { text: "", like: null, list: "found" };
let answer = null;
let turn = 0;
let marking = false;
let answered = 0; // in this round of teaching or checking

const isQueue = () => Boolean(question.text) && ["teach", "check"].includes(question.list);
const quoted = () => `“${question.text}”`;

function fullQuestion() {
  const view = onlyIn();
  const [northWest, southEast] = view ? [view.min, view.max].map(unproject) : [];
  return { ...question, answered, date: $("date").value, box: view && [northWest.lng, southEast.lat, southEast.lng, northWest.lat] };
}

// A row stays the same object from one answer to the next, so that it stays chosen.
function receive(data) {
  return locate(rowsOf(data)).map((fresh) => {
    const row = known.get(fresh.id) ?? fresh;
    const typed = unsaved.has(row) && { caption: row.caption };
    known.set(row.id, Object.assign(row, { label: undefined, probability: undefined, score: undefined, spot: undefined, ...fresh, ...typed }));
    return row;
  });
}

// Returns whether this is still the latest question, and was answered.
async function refresh() {
  const mine = ++turn;
  $("panel").ariaBusy = "true";
  try {
    const data = await (await ask("answer", fullQuestion())).json();
    if (mine !== turn) return false;
    const received = new Set(receive((answer = data)));
    for (const row of known.values()) if (!received.has(row) && row !== chosen && !unsaved.has(row)) known.delete(row.id);
    warn("");
    show();
    return true;
  } catch (error) {
    if (mine === turn) warn(error.message);
    if (mine === turn) $("count").textContent = "No answer";
    return false;
  } finally {
    if (mine === turn) $("panel").ariaBusy = "false";
  }
}

function chips(title, names) {
  const chip = (name) => Object.assign(make("button", "", name), { type: "button", onclick: () => put({ text: name }) });
  return names.length ? [make("p", "", make("span", "quiet", title), ...names.map(chip))] : [];
}

// The page lists at most a thousand rows. The server draws a layer that has more.
const overlay = L.tileLayer("", { pane: "footprints", tileSize: SIDE, zoomOffset: -1, maxZoom: CLOSEST, updateWhenIdle: true });

function show() {
  const { text, like, list } = question;
  document.body.classList.toggle("blind", isQueue() && list === "check"); // the layer's opinion must not sway a check
  document.body.classList.toggle("in-round", isQueue());
  if (atlas) atlas.steady = isQueue() && list === "teach";
  const [onMap, inList] = [answer.map, answer.list].map((ids) => ids.map((id) => known.get(id)));
  const other = schemesOf(onMap);
  const plain = Object.fromEntries(Object.entries(other).filter(([, one]) => !one.groups && one !== other.probability));
  offerSchemes(text ? { probability: LAYER, ...plain } : like === null ? { outline: OUTLINES, ...plain } : plain);
  present(onMap, inList);
  if (atlas && text && like === null && answer.count > answer.most) {
    overlay.setUrl(address("layer/{z}/{x}/{y}", { text, date: $("date").value, version: Date.now() })).addTo(atlas.map);
  } else overlay.remove();

  $("ideas").replaceChildren(...(text ? [] : [...chips("Your layers", answer.layers), ...chips("Try", DATA.ideas)]));
  $("layer").hidden = !text;
  $("trust").textContent = answer.advice;
  $("trust").className = answer.next === "export" ? "checked" : "";
  for (const button of $("steps").children) {
    button.ariaPressed = button.value === list;
    button.classList.toggle("primary", button.value === answer.next && list !== answer.next);
    if (button.value === "marked") button.textContent = `Marked ${number(answer.marked ?? 0)}`;
  }
  $("gpkg").classList.toggle("primary", answer.next === "export");
  const total = counted(answer.total, "tile");
  $("count").textContent = like !== null ? `The ${number(answer.count)} most alike` : text ? `Found in ${number(answer.count)} of ${total}` : total;
  $("nothing").textContent = text
    ? { found: `No tile here seems to show ${quoted()}. Press Teach to see the likeliest ones.`, teach: "Every tile is marked.", check: "The check is complete.", marked: "Nothing is marked yet." }[list]
    : "There are no tiles here.";
  if (inList.length === answer.most) $("list").dataset.more = `The list ends after ${number(answer.most)} tiles. An export has them all.`;
  else delete $("list").dataset.more;
  $("csv").disabled = $("geojson").disabled = $("gpkg").disabled = !answer.count;
  corrected = answer.corrected;
  showCorrections();
  if (text && answer.marked && !unsaved.size) showSaved(`${counted(answer.marked, "mark")} ${answer.marked === 1 ? "is" : "are"} saved with the index.`);
  if (chosen) showJudge();
}

// The address holds the question, so that a reload or the Back button returns to it.
async function put(change, remember = true) {
  question = { text: "", like: null, list: "found", ...change };
  $("words").value = question.text;
  const parts = Object.entries(question).filter(([, value]) => value !== null && value !== "");
  if (remember) history.pushState(null, "", `#${new URLSearchParams(parts)}`);
  choose(null);
  answered = 0;
  $("count").textContent = "Looking…";
  if (!(await refresh())) return;
  if (isQueue() && selection.length) choose(selection[0], true);
  else if (!onlyIn() && !inGallery()) atlas.fit(question.like === null ? atlas.all : selection);
}

function followAddress() {
  const { text = "", like = null, list = "found" } = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  put({ text, like: like && +like, list }, false);
}

// A click beside the results opens whichever tile lies there, so that a missed one can be marked.
async function clicked(row, latlng) {
  if (row) return choose(row, true);
  const { lng, lat } = latlng.wrap();
  try {
    const date = $("date").value || (chosen?.date ?? "");
    const [there] = receive(await (await ask("at", { ...question, date, box: [lng, lat, lng, lat] })).json());
    if (there) choose(there, true);
  } catch (error) {
    warn(error.message);
  }
}

// Marking

function showJudge() {
  $("question").textContent = `Does this tile show ${quoted()}?`;
  $("question").hidden = $("yes").hidden = $("no").hidden = $("back").hidden = !question.text;
  [$("yes").ariaPressed, $("no").ariaPressed] = [chosen.label === true, chosen.label === false];
  $("back").disabled = !done.some((one) => one.text === question.text);
  $("facts").replaceChildren(...facts(chosen));
  if (isQueue() && selection.includes(chosen)) {
    const [step, found] = question.list === "check" ? ["Check", ""] : ["Teach", ` · ${number(answer.count)} found`];
    $("position").textContent = `${step} ${answered + 1} of ${Math.min(DATA.rounds[question.list], answered + selection.length)}${found}`;
  }
}

// Nothing is shown as marked until the server has it on disk. The round moves on `by` steps, and `then` runs last.
async function send(mark, by, then) {
  if (marking) return;
  marking = true;
  showSaved("Saving…");
  try {
    await ask("mark", mark);
    answered = Math.max(0, answered + by);
    await then(await refresh());
  } catch (error) {
    showSaved(`Not saved. ${error.message}`, true);
  } finally {
    marking = false;
  }
}

function judge(label) {
  const [row, at, { text, list }] = [chosen, selection.indexOf(chosen), question];
  const following = at >= 0 && list !== "marked" && selection[at + 1];
  const mark = { text, id: row.id, label: label === row.label ? null : label, check: list === "check" && at >= 0 };
  const before = { ...mark, label: row.label ?? null, row };
  send(mark, +(isQueue() && at >= 0), async (isShown) => {
    done.push(before);
    row.label = mark.label ?? undefined;
    if (!isShown || row !== chosen) return;
    if (isQueue() && at >= 0) {
      const isOver = !selection.length || answered >= DATA.rounds[list];
      return isOver ? put({ text }) : choose(selection[0], true);
    }
    choose(mark.label !== null && selection.includes(following) ? following : row, true);
  });
}

function undo() {
  const last = done.findLast((one) => one.text === question.text);
  if (!last) return;
  const { row, ...mark } = last;
  send(mark, -1, () => {
    done.splice(done.indexOf(last), 1);
    choose(Object.assign(known.get(row.id) ?? row, { label: mark.label ?? undefined }), true);
  });
}

function exportAs(format) {
  const name = question.text.replace(/[^\p{L}\p{N}]+/gu, "_") || `${DATA.name}-tiles`;
  downloadFromServer(`${name}.${format}`, "export/answer", { format, question: fullQuestion() });
}

// The controls

$("ask").onsubmit = (event) => {
  event.preventDefault();
  put({ text: $("words").value.trim().replace(/\s+/g, " ") });
};
$("words").oninput = () => !$("words").value && question.text && put({});
for (const button of $("steps").children) button.onclick = () => put({ text: question.text, list: button.value });
$("yes").onclick = () => judge(true);
$("no").onclick = () => judge(false);
$("back").onclick = undo;
$("like").onclick = () => put({ like: chosen.id, text: question.text, list: "like" });
$("corrections").onclick = () => downloadFromServer(`${DATA.name}-corrections.csv`, "export/corrections");
$("detail").addEventListener("chosen", showJudge);
addEventListener("keydown", (event) => {
  if (event.target.matches("textarea, input[type=search], select") || event.altKey || event.repeat || !question.text) return;
  const key = event.key.toLowerCase();
  if (event.ctrlKey || event.metaKey ? key === "z" : key === "u") undo();
  else if (chosen && !event.ctrlKey && !event.metaKey && ["y", "n"].includes(key)) judge(key === "y");
});
addEventListener("popstate", followAddress);
document.addEventListener("visibilitychange", () => document.hidden || marking || refresh()); // another tab may have marked some
offerDates(DATA.dates);
followAddress();
