// A page that has all its rows: how they are ordered, filtered and exported.

const has = (name) => rows.some((row) => row[name] !== undefined);
const highest = (name, sign = 1) => (a, b) => {
  const [first, second] = [valueOf(a, name), valueOf(b, name)];
  return (first === undefined) - (second === undefined) || sign * (second - first) || 0;
};
const ORDERS = {
  ...(has("score") && { "Best match": highest("score") }),
  ...(has("change") && { "Most changed": highest("change") }),
  ...(has("probability") && { [has("topic") ? "Likeliest topic" : "Likeliest"]: highest("probability") }),
  ...(has("confidence") && { "Most confident": highest("confidence"), "Least confident": highest("confidence", -1) }),
  "As in the file": () => 0,
};
const SLIDERS = { confidence: $("least"), probability: $("least-probability"), change: $("least-change") };
let ordered = rows;

// A person's caption is beyond doubt, so it passes any least confidence.
function reaches(row, name) {
  const { valueAsNumber: least, min } = SLIDERS[name];
  return least <= +min || row[name] >= least || (name === "confidence" && isCorrected(row));
}

function refresh() {
  const [tag, date, view, { column }] = [$("tag").value, $("date").value, onlyIn(), scheme()];
  const raised = Object.keys(SLIDERS).filter((name) => SLIDERS[name].valueAsNumber > +SLIDERS[name].min);
  for (const slider of Object.values(SLIDERS)) slider.parentElement.querySelector("output").value = figure(slider.valueAsNumber);
  terms = parseQuery($("words").value);
  const matching = ordered.filter(
    (row) =>
      raised.every((name) => reaches(row, name)) &&
      (!tag || row.tags?.get(tag) >= TAGGED) &&
      (!date || row.date?.startsWith(date)) &&
      !hiddenGroups.has(row[column]) &&
      matches([row.caption], terms),
  );
  present(matching, view ? matching.filter((row) => row.box && meets(row.box, view)) : matching);
  $("count").textContent = (selection.length < rows.length ? `${number(selection.length)} of ` : "") + counted(rows.length, "result");
  $("csv").disabled = $("geojson").disabled = $("gpkg").disabled = !selection.length;
}

function clicked(row) {
  if (row) choose(row, true);
}

// Exports. These are the columns of sdrsic/results/rows.py, written as its flat formats write them.

function record(row) {
  const known = {
    ...row,
    ...Object.fromEntries(["image", "before", "after"].map((name) => [name, row[name]?.name])),
    confidence: valueOf(row, "confidence"),
    tags: row.tags && [...row.tags].map(([tag, chance]) => `${tag} ${chance.toFixed(2)}`).join("; "),
    words: row.words?.join(" "),
    model_caption: row.original,
    content: row.image?.content,
  };
  return new Map([...DATA.columns.map((name) => [name, known[name]]), ...DATA.own.map((name, at) => [name, row.own[at]])]);
}

function table(some) {
  const records = some.map(record);
  const isNeeded = (name) => DATA.own.includes(name) || (name === "model_caption" ? some.some(isCorrected) : name === "confidence" ? has(name) : records.some((one) => one.get(name) != null));
  return [[...DATA.columns, ...DATA.own].filter(isNeeded), records];
}

// A spreadsheet would run a cell that starts like a formula.
function csvCell(value) {
  const isFormula = typeof value === "string" && /^\s*[=+@-]/.test(value) && !/^-\d+(\.\d+)?$/.test(value);
  const text = isFormula ? `'${value}` : String(value ?? "");
  return /[",\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

function csv(columns, records) {
  const lines = [columns, ...records.map((one) => columns.map((name) => one.get(name)))];
  return lines.map((cells) => `${cells.map(csvCell).join(",")}\r\n`).join("");
}

function exportAs(format) {
  const name = `${DATA.name}-selection.${format}`;
  if (DATA.token) return downloadFromServer(name, "export", { format, ids: selection.map((row) => row.id) });
  const [columns, records] = table(selection);
  if (format === "csv") {
    const centre = atlas && !columns.includes("longitude") && !columns.includes("latitude") ? ["longitude", "latitude"] : [];
    records.forEach((one, at) => centre.forEach((axis, side) => one.set(axis, selection[at].centre?.[side])));
    return download(name, csv([...columns, ...centre], records));
  }
  const features = records.map((one, at) => ({
    type: "Feature",
    properties: Object.fromEntries(columns.map((column) => [column, one.get(column) ?? null])),
    geometry: selection[at].geometry ?? null,
  }));
  download(name, `${JSON.stringify({ type: "FeatureCollection", features })}\n`);
}

// What `sdrsic train` reads: every correction, and an even sample of the captions that are not hidden as doubtful.
$("corrections").onclick = () => {
  const rest = rows.filter((row) => !isCorrected(row) && row.caption && !row.file.problem && reaches(row, "confidence"));
  const count = Math.min(rest.length, UNCORRECTED);
  const sample = new Set(Array.from({ length: count }, (_, at) => rest[Math.floor((at * rest.length) / count)]));
  const kept = rows.filter((row) => isCorrected(row) || sample.has(row));
  const name = `${DATA.name}-corrections.csv`;
  if (DATA.token) downloadFromServer(name, "export", { format: "csv", ids: kept.map((row) => row.id) });
  else download(name, csv(...table(kept)));
};

// The controls

for (const [name, slider] of Object.entries(SLIDERS)) {
  Object.assign(slider, { oninput: refresh }).parentElement.hidden = !has(name);
}
if (has("change")) {
  const [low, high] = byNumber("", (row) => row.change, rows).ends;
  Object.assign(SLIDERS.change, { min: Math.floor(100 * low) / 100, max: Math.floor(100 * high) / 100 }).value = SLIDERS.change.min;
}
$("order").append(...Object.keys(ORDERS).map((name) => new Option(name)));
$("order").parentElement.hidden = $("order").length < 2;
$("tag").append(...tagCounts(rows).map(([tag, count]) => new Option(`${tag} (${number(count)})`, tag)));
$("tag").parentElement.hidden = $("tag").length < 2;
$("words").oninput = $("tag").onchange = refresh;
$("order").onchange = () => {
  ordered = rows.toSorted(ORDERS[$("order").value]);
  refresh();
};
$("narrow").onclick = () => ($("narrow").ariaExpanded = $("filters").classList.toggle("open"));

const unreadable = DATA.images.filter((image) => image.problem);
const polar = rows.filter((row) => row.polar).length;
warn(
  [
    unreadable.length && `${counted(unreadable.length, "image")} could not be drawn. ${unreadable[0].problem}`,
    polar && `The map ends at 85° north and south, and cannot show all of ${counted(polar, "result")}. The list has them.`,
  ].filter(Boolean).join(" "),
);
offerDates(datesOf(rows));
offerSchemes(schemesOf(rows));
$("order").onchange();
