// The results: their pictures, their colours, and the server that `sdrsic explore` puts behind them.

const DATA = JSON.parse(document.getElementById("data").textContent);
document.getElementById("data").remove();

const RAMP = ["#5b2a9d", "#9c2e9a", "#d6456c", "#f57d3b", "#fdbb2d", "#f4f74a"]; // colours that the ground seldom has
const GROUP_COLOURS = ["#3b7dd8", "#ff8c1a", "#17c3a5", "#ec4fa3", "#9b6bff", "#f2d91f", "#e53935", "#5fd4ff", "#8bd646", "#b5784a"];
const GREY = "#9aa3ab";
const OUTLINES = { title: "Outlines only", colour: () => "#19c2b0" };
const FIGURES = ["score", "probability", "change", "confidence"];
const TAGGED = 0.5; // the probability from which a tile counts as having a tag

const $ = (id) => document.getElementById(id);
const capital = (text) => text[0].toUpperCase() + text.slice(1);
const figure = (value, name) => value.toFixed(name === "score" ? 3 : 2);
const number = (count) => count.toLocaleString("en");

// `original` is what the model wrote, and `given` is the caption that the row came with.
function rowsOf({ rows, images }) {
  return rows.map((row) => ({
    ...row,
    ...Object.fromEntries(["image", "before", "after"].filter((name) => name in row).map((name) => [name, images[row[name]]])),
    file: images[row.after ?? row.image],
    tags: row.tags && new Map(Object.entries(row.tags)),
    caption: row.caption ?? "",
    given: row.caption ?? "",
    original: row.model_caption ?? row.caption ?? "",
  }));
}

const isCorrected = (row) => row.caption !== row.original;
// The model's confidence says nothing about a caption that a person wrote.
const valueOf = (row, name) => (name === "confidence" && isCorrected(row) ? undefined : row[name]);

const address = (path, query = {}) => `${path}?${new URLSearchParams({ ...query, token: DATA.token })}`;

async function ask(path, body = {}) {
  const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(address(path), options).catch(() => {
    throw new Error("The server does not answer. Run `sdrsic explore` again, and open the link that it prints.");
  });
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({}));
  throw new Error(typeof detail === "string" ? detail : `The server refused this (HTTP ${response.status}).`);
}

// `which` is "picture", or "earlier" for the first date of a change.
function pictureOf(row, which = "picture") {
  if (DATA.token) return address(`${which}/${row.id}`);
  return row[which] === undefined ? null : webp(DATA.pictures[row[which]][0]);
}

// A scheme colours the results. It has a `title`, `colour(row)`, and its `ends` or its `groups` for the legend.

function byNumber(title, read, rows, ends) {
  const values = Float64Array.from(rows.flatMap((row) => read(row) ?? [])).sort();
  const [low, high] = ends ?? [values[0] ?? 0, values.at(-1) ?? 1];
  const stops = RAMP.map((hex) => [1, 3, 5].map((at) => parseInt(hex.slice(at, at + 2), 16)));
  const shades = Array.from({ length: 41 }, (_, step) => {
    const at = (step / 40) * (stops.length - 1);
    const [from, to] = [stops[Math.floor(at)], stops[Math.ceil(at)]];
    return `rgb(${from.map((value, band) => Math.round(value + (to[band] - value) * (at % 1)))})`;
  });
  const shade = (value) => shades[high > low ? Math.round((40 * (value - low)) / (high - low)) : 40] ?? GREY;
  return { title, ends: [low, high], colour: (row) => (read(row) === undefined ? GREY : shade(read(row))) };
}

// The commonest values of a column have a colour each, and the rest are grey.
function byGroup(column, nameOf, rows) {
  const found = new Map();
  for (const row of rows.filter((one) => one[column] !== undefined)) {
    if (!found.has(row[column])) found.set(row[column], { value: row[column], name: nameOf(row), count: 0 });
    found.get(row[column]).count++;
  }
  const groups = [...found.values()].sort((a, b) => b.count - a.count);
  groups.forEach((one, at) => (one.colour = GROUP_COLOURS[at] ?? GREY));
  if (column === "date") groups.sort((a, b) => a.name.localeCompare(b.name));
  return { title: capital(column), column, groups, colour: (row) => found.get(row[column])?.colour ?? GREY };
}

// The number of results that have each tag, the commonest first.
function tagCounts(rows) {
  const counts = new Map();
  for (const row of rows) for (const [tag, chance] of row.tags ?? []) if (chance >= TAGGED) counts.set(tag, (counts.get(tag) ?? 0) + 1);
  return [...counts].sort((a, b) => b[1] - a[1]);
}

const datesOf = (rows) => [...new Set(rows.flatMap((row) => row.date ?? []))].sort();

function schemesOf(rows) {
  const has = (name) => rows.some((row) => row[name] !== undefined);
  const schemes = {};
  if (has("topic")) schemes.topic = byGroup("topic", (row) => `${row.topic}: ${(row.words ?? []).slice(0, 3).join(", ")}`, rows);
  for (const name of FIGURES.filter(has)) schemes[name] = byNumber(capital(name), (row) => valueOf(row, name), rows);
  if (datesOf(rows).length > 1) schemes.date = byGroup("date", (row) => row.date, rows);
  if (has("label")) schemes.label = byGroup("label", (row) => (row.label ? "yes" : "no"), rows);
  schemes.outline = OUTLINES;
  for (const [tag] of tagCounts(rows)) schemes[`tag ${tag}`] = byNumber(`Tag: ${tag}`, (row) => row.tags?.get(tag) ?? 0, [], [0, 1]);
  return schemes;
}
