// The results: their colours, how they are filtered and ordered, and the files that they are saved as.

const DATA = JSON.parse(document.getElementById("data").textContent);
document.getElementById("data").remove();

const TILE = ["x", "y", "width", "height"];
const UNCORRECTED = 500; // rows that are saved with the corrections, for training to hold out from
const RAMP = ["#5b2a9d", "#9c2e9a", "#d6456c", "#f57d3b", "#fdbb2d", "#f4f74a"]; // colours that the ground seldom has
const TOPIC_COLOURS = ["#3b7dd8", "#ff8c1a", "#17c3a5", "#ec4fa3", "#9b6bff", "#f2d91f", "#e53935", "#5fd4ff", "#8bd646", "#b5784a"];
const GREY = "#9aa3ab";
const PLAIN = "#19c2b0";

const rows = DATA.rows.map((row) => ({ ...row, image: DATA.images[row.image], original: row.caption }));
const has = (name) => rows.some((row) => row[name] !== undefined);
const isCorrected = (row) => row.caption !== row.original;

// What can colour the results, by name. Each has `colour(row)`, and its `ends` or its `topics` for the legend.
const SCHEMES = {};
if (has("topic")) SCHEMES.topic = byTopic();
for (const name of ["score", "confidence", "probability"].filter(has)) SCHEMES[name] = byNumber(name);
SCHEMES.outline = { colour: () => PLAIN };

function byNumber(name) {
  const values = Float64Array.from(rows.flatMap((row) => row[name] ?? [])).sort();
  const [low, high] = [values[0], values.at(-1)];
  const stops = RAMP.map((hex) => [1, 3, 5].map((at) => parseInt(hex.slice(at, at + 2), 16)));
  const shades = Array.from({ length: 41 }, (_, step) => {
    const at = (step / 40) * (stops.length - 1);
    const [from, to] = [stops[Math.floor(at)], stops[Math.ceil(at)]];
    return `rgb(${from.map((value, band) => Math.round(value + (to[band] - value) * (at % 1)))})`;
  });
  const shade = (value) => shades[high > low ? Math.round((40 * (value - low)) / (high - low)) : 40];
  return { ends: [low, high], colour: (row) => (row[name] === undefined ? GREY : shade(row[name])) };
}

// The commonest topics have a colour each, and the rest are grey.
function byTopic() {
  const found = new Map();
  for (const { topic, words = "" } of rows.filter((row) => row.topic !== undefined)) {
    if (!found.has(topic)) found.set(topic, { topic, words, count: 0 });
    found.get(topic).count++;
  }
  const topics = [...found.values()].sort((a, b) => b.count - a.count);
  topics.forEach((one, at) => (one.colour = TOPIC_COLOURS[at] ?? GREY));
  return { topics, colour: (row) => found.get(row.topic)?.colour ?? GREY };
}

const highest = (name, sign = 1) => (a, b) =>
  (a[name] === undefined) - (b[name] === undefined) || sign * (b[name] - a[name]) || 0;
const ORDERS = {
  ...(has("score") && { "Best match": highest("score") }),
  ...(has("probability") && { "Likeliest topic": highest("probability") }),
  ...(has("confidence") && { "Most confident": highest("confidence"), "Least confident": highest("confidence", -1) }),
  "As in the file": () => 0,
};

function passing(candidates, terms, least, hiddenTopics) {
  return candidates.filter(
    (row) =>
      (!least || row.confidence >= least) &&
      !hiddenTopics.has(row.topic) &&
      matches([row.caption], terms),
  );
}

// A spreadsheet would run a cell that starts like a formula.
function csvCell(value = "") {
  const text = typeof value === "string" && /^\s*[=+@-]/.test(value) ? `'${value}` : String(value);
  return /[",\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

function csv(columns, records) {
  const lines = [columns, ...records.map((record) => columns.map((name) => record[name]))];
  return lines.map((cells) => `${cells.map(csvCell).join(",")}\r\n`).join("");
}

const COLUMNS = ["image", ...TILE, "score", "caption", "confidence", "topic", "words", "probability"].filter(has);
const record = (row) => ({ ...row, image: row.image.path });

function selectionCsv(selection) {
  const centre = (row) => (row.centre ? { longitude: row.centre[0], latitude: row.centre[1] } : {});
  const columns = has("geometry") ? [...COLUMNS, "longitude", "latitude"] : COLUMNS;
  return csv(columns, selection.map((row) => Object.assign(record(row), centre(row))));
}

function selectionGeoJson(selection) {
  const features = selection.map(record).map((row) => ({
    type: "Feature",
    properties: Object.fromEntries(COLUMNS.map((name) => [name, row[name] ?? null])),
    geometry: row.geometry ?? null,
  }));
  return `${JSON.stringify({ type: "FeatureCollection", features })}\n`;
}

// What `sdrsic train` reads. Of the uncorrected rows, it could not use one without a caption or a readable image.
function correctionsCsv() {
  const rest = rows.filter((row) => !isCorrected(row) && row.caption && !row.image.problem);
  const count = Math.min(rest.length, UNCORRECTED);
  const sample = new Set(Array.from({ length: count }, (_, at) => rest[Math.floor((at * rest.length) / count)]));
  const kept = rows.filter((row) => isCorrected(row) || sample.has(row));
  const tiled = kept.some((row) => row.x !== undefined);
  return csv(["image", ...(tiled ? TILE : []), "caption", "confidence"], kept.map(record));
}

function download(name, text) {
  const link = Object.assign(document.createElement("a"), { download: name, href: URL.createObjectURL(new Blob([text])) });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
