// The filters, the list, the legend and the chosen result.

const PAGE = 48;
const $ = (id) => document.getElementById(id);
const capital = (text) => text[0].toUpperCase() + text.slice(1);
const figure = (value, name) => value.toFixed(name === "score" ? 3 : 2);
const fileName = (row) => row.image.name.split("?")[0].split(/[\\/]/).at(-1);

const hiddenTopics = new Set();
const buttons = new Map(); // of the rows that are listed
let [ordered, matching, selection, terms] = [rows, rows, rows, []]; // `selection` is `matching`, perhaps only in view
let chosen = null;
let savedCorrections = "[]";

function keyed(colour, ...children) {
  const element = make("span", "key", ...children);
  element.style.setProperty("--colour", colour);
  return element;
}

function picture(row) {
  if (row.picture === undefined) return make("span", "picture", "No picture");
  return Object.assign(make("img", "picture"), { src: webp(DATA.pictures[row.picture][0]), alt: "" });
}

const inGallery = () => document.body.classList.contains("as-gallery");
const scheme = () => SCHEMES[$("colour").value];

function covered() {
  const [card, stage] = [$("detail"), $("stage")].map((element) => element.getBoundingClientRect());
  return card.width && card.left > stage.left && card.top < stage.bottom ? stage.right - card.left : 0;
}

const atlas = placed.length ? new ResultMap($("map"), (row) => choose(row, true), covered) : null;

// The list

function entry(row) {
  const figures = ["score", "confidence", "probability"]
    .filter((name) => row[name] !== undefined)
    .flatMap((name, at) => [at ? ` · ${name} ` : `${capital(name)} `, make("b", "", figure(row[name], name))]);
  const tags = [isCorrected(row) && "corrected", atlas && !row.box && "no place"].filter(Boolean);
  return [
    picture(row),
    make(
      "span",
      "",
      make("span", row.caption ? "caption" : "quiet", ...marked(row.caption || "No caption", terms)),
      make("small", "rating", figures.length ? keyed(scheme().colour(row), ...figures) : ""),
      make("small", "", ...tags.map((tag) => make("span", "tag", tag)), `${selection.indexOf(row) + 1}. ${fileName(row)}`),
    ),
  ];
}

// The list is one stop for the Tab key, and the arrow keys move within it.
function listMore() {
  for (const row of selection.slice(buttons.size, buttons.size + PAGE)) {
    const button = Object.assign(make("button", "", ...entry(row)), { type: "button", tabIndex: buttons.size ? -1 : 0 });
    button.onclick = () => choose(row, true);
    button.onpointerenter = () => atlas?.ring(atlas.pointedRing, row);
    button.onpointerleave = button.onblur = () => atlas?.ring(atlas.pointedRing, null);
    button.onfocus = () => {
      for (const other of buttons.values()) other.tabIndex = other === button ? 0 : -1;
      button.onpointerenter();
    };
    button.onkeydown = (event) => {
      const step = { ArrowDown: 1, ArrowRight: 1, ArrowUp: -1, ArrowLeft: -1 }[event.key];
      const other = step && selection[selection.indexOf(row) + step];
      if (!other) return;
      event.preventDefault();
      if (!buttons.has(other)) listMore();
      buttons.get(other).focus();
    };
    if (row === chosen) button.ariaCurrent = "true";
    buttons.set(row, button);
    $("list").append(make("li", "", button));
  }
  $("more").hidden = buttons.size === selection.length;
}

function list() {
  const view = $("in-view").checked && !inGallery() && atlas.view();
  selection = view ? matching.filter((row) => row.box && meets(row.box, view)) : matching;
  const part = selection.length < rows.length ? `${selection.length.toLocaleString("en")} of ` : "";
  $("count").textContent = part + counted(rows.length, "result");
  $("nothing").hidden = selection.length > 0;
  $("csv").disabled = $("geojson").disabled = !selection.length;
  buttons.clear();
  $("list").replaceChildren();
  $("scroller").scrollTop = 0;
  listMore();
  showPosition();
}

function filter() {
  terms = parseQuery($("words").value);
  $("least-shown").value = figure($("least").valueAsNumber);
  matching = passing(ordered, terms, $("least").valueAsNumber, hiddenTopics);
  atlas?.show(matching, scheme().colour);
  list();
}

function order() {
  ordered = rows.toSorted(ORDERS[$("order").value]);
  filter();
}

// The legend. Its topics are filters too.

function topicKey({ topic, words, colour }) {
  const box = Object.assign(make("input"), { type: "checkbox", checked: !hiddenTopics.has(topic) });
  box.onchange = () => {
    hiddenTopics[box.checked ? "delete" : "add"](topic);
    filter();
  };
  return make("label", "check", box, keyed(colour, `${topic}: ${words.split(" ").slice(0, 3).join(", ")}`));
}

function showLegend() {
  const { ends, topics = [] } = scheme();
  $("key").replaceChildren(...topics.map(topicKey));
  if (!ends) return;
  const ramp = make("div", "ramp");
  ramp.style.background = ends[0] < ends[1] ? `linear-gradient(to right, ${RAMP})` : RAMP.at(-1);
  $("key").append(ramp, make("div", "ends", ...ends.map((end) => make("span", "", figure(end, $("colour").value)))));
}

// The chosen result

function showPosition() {
  const at = selection.indexOf(chosen);
  $("position").textContent = at < 0 ? "Not in the selection" : `${(at + 1).toLocaleString("en")} of ${selection.length.toLocaleString("en")}`;
  $("previous").disabled = at < 1;
  $("next").disabled = at === selection.length - 1;
}

function facts(row) {
  const pairs = {
    Score: row.score?.toFixed(3),
    Confidence: row.confidence?.toFixed(3),
    Topic: row.topic === undefined ? undefined : `${row.topic}: ${row.words ?? ""}`,
    Probability: row.probability?.toFixed(3),
    Place: row.centre && placeName(...row.centre),
    Image: row.image.name,
    Tile: row.width && `${row.width} × ${row.height} pixels at ${row.x}, ${row.y}`,
    Problem: row.picture === undefined && row.image.problem,
  };
  return Object.entries(pairs).flatMap(([name, text]) => (text ? [make("dt", "", name), make("dd", "", text)] : []));
}

function choose(row, focus) {
  buttons.get(chosen)?.removeAttribute("aria-current");
  chosen = row;
  $("detail").hidden = !row;
  if (!inGallery()) atlas.mark(row);
  if (!row) return;
  buttons.get(row)?.setAttribute("aria-current", "true");
  buttons.get(row)?.scrollIntoView({ block: "nearest" });
  $("picture").replaceChildren(picture(row));
  $("caption").value = row.caption;
  $("facts").replaceChildren(...facts(row));
  const others = row.box ? atlas.at(row.box.getCenter()).filter((other) => other !== row) : [];
  $("others").hidden = !others.length;
  $("others").lastChild.replaceChildren(
    ...others.slice(0, 20).map((other) => {
      const title = `${other.caption} (${fileName(other)})`;
      return Object.assign(make("button", "", picture(other)), { title, onclick: () => choose(other, true) });
    }),
  );
  showPosition();
  showCorrections();
  if (focus) $("detail").focus();
}

function dismiss() {
  const button = buttons.get(chosen);
  choose(null);
  (button ?? $(inGallery() ? "words" : "map")).focus();
}

function step(by) {
  const row = selection[selection.indexOf(chosen) + by];
  if (row && selection.indexOf(row) === buttons.size) listMore();
  if (row) choose(row, row === selection[0] || row === selection.at(-1)); // a button that is disabled loses the focus
}

// Corrections

const corrections = () => JSON.stringify(rows.flatMap((row, at) => (isCorrected(row) ? [[at, row.caption]] : [])));

function showCorrections() {
  const count = rows.filter(isCorrected).length;
  $("corrections").hidden = !count;
  $("corrections").textContent = `Save ${counted(count, "correction")}`;
  $("original").hidden = !isCorrected(chosen);
  $("original").firstElementChild.textContent = chosen.original || "no caption";
}

// An empty caption corrects nothing.
function correct(text) {
  chosen.caption = text.trim().replace(/\s+/g, " ") || chosen.original;
  buttons.get(chosen)?.replaceChildren(...entry(chosen));
  showCorrections();
}

$("caption").oninput = () => correct($("caption").value);
$("caption").onblur = () => chosen && ($("caption").value = chosen.caption);
$("caption").onkeydown = (event) => {
  if (event.key !== "Enter" || event.isComposing) return;
  event.preventDefault();
  $("detail").focus();
};
$("undo").onclick = () => {
  correct("");
  $("caption").value = chosen.original;
  $("caption").focus();
};
$("corrections").onclick = () => {
  download(`${DATA.name}-corrections.csv`, correctionsCsv());
  savedCorrections = corrections();
};
addEventListener("beforeunload", (event) => corrections() !== savedCorrections && event.preventDefault());

// The controls

$("order").append(...Object.keys(ORDERS).map((name) => new Option(name)));
$("colour").append(...Object.keys(SCHEMES).map((name) => new Option(name === "outline" ? "Outlines only" : capital(name), name)));
$("least").parentElement.hidden = !has("confidence");
$("order").parentElement.hidden = $("order").length < 2;
$("view").hidden = $("geojson").hidden = !atlas;
document.body.classList.toggle("as-gallery", !atlas);

const unreadable = DATA.images.filter((image) => image.problem);
$("problems").hidden = !unreadable.length;
$("problems").textContent = `${counted(unreadable.length, "image")} could not be read. ${unreadable[0]?.problem}`;

$("words").oninput = $("least").oninput = filter;
$("order").onchange = order;
$("in-view").onchange = list;
$("colour").onchange = () => {
  hiddenTopics.clear();
  showLegend();
  filter();
};
$("view").onclick = () => {
  $("view").textContent = document.body.classList.toggle("as-gallery") ? "Map" : "Gallery";
  if (!inGallery()) {
    atlas.map.invalidateSize({ animate: false });
    atlas.mark(chosen);
  }
  list();
};
$("more").onclick = listMore;
$("fit").onclick = () => atlas.fit(matching);
$("csv").onclick = () => download(`${DATA.name}-selection.csv`, selectionCsv(selection));
$("geojson").onclick = () => download(`${DATA.name}-selection.geojson`, selectionGeoJson(selection));
$("previous").onclick = () => step(-1);
$("next").onclick = () => step(1);
$("close").onclick = dismiss;
$("detail").onkeydown = (event) => {
  const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (by && event.target !== $("caption")) step(by);
};
addEventListener("keydown", (event) => event.key === "Escape" && chosen && dismiss());
new IntersectionObserver((seen) => seen.at(-1).isIntersecting && listMore()).observe($("more"));
atlas?.map.on("moveend", () => $("in-view").checked && list());

showLegend();
order();
