// The list, the legend and the chosen result.
// The page's last script supplies the rows. It defines `refresh()`, `clicked(row, latlng)` and `exportAs(format)`.

const PAGE = 48;
const fileName = (row) => row.file.name.split("?")[0].split(/[\\/]/).at(-1);

const rows = locate(rowsOf(DATA)); // those that came with the page
const buttons = new Map(); // of the rows that are listed
const hiddenGroups = new Set();
let [selection, terms, schemes] = [[], [], {}];
let chosen = null;
let viewed = null; // where the user last left the map

const inGallery = () => document.body.classList.contains("as-gallery");
const scheme = () => schemes[$("colour").value] ?? OUTLINES;
const onlyIn = () => ($("in-view").checked && !inGallery() ? viewed : null);

function covered() {
  const [card, stage] = [$("detail"), $("stage")].map((element) => element.getBoundingClientRect());
  return card.width && card.left > stage.left && card.top < stage.bottom ? stage.right - card.left : 0;
}

const hasMap = DATA.corners ? DATA.corners.length > 0 : rows.some((row) => row.box);
const atlas = hasMap ? new ResultMap($("map"), rows, (row, latlng) => clicked(row, latlng), covered) : null;

function keyed(colour, ...children) {
  const element = make("span", "key", ...children);
  element.style.setProperty("--colour", colour);
  return element;
}

function picture(row, which) {
  const [src, none] = [pictureOf(row, which), make("span", "picture", "No picture")];
  const failed = async ({ target }) => {
    target.replaceWith(none);
    const response = DATA.token && row === chosen && (await fetch(src).catch(() => null));
    if (response?.status === 409) none.textContent = (await response.json()).detail;
  };
  return src ? Object.assign(make("img", "picture"), { loading: "lazy", alt: "", onerror: failed, src }) : none;
}

function warn(message) {
  $("problems").hidden = !message;
  $("problems").textContent = message;
}

// The list

function entry(row) {
  const names = DATA.index && row.probability !== undefined ? ["probability"] : FIGURES;
  const figures = names.filter((name) => valueOf(row, name) !== undefined).flatMap((name, at) => [
    at ? ` · ${name} ` : `${capital(name)} `,
    make("b", "", figure(row[name], name)),
  ]);
  const notes = [row.label !== undefined && (row.label ? "yes" : "no"), isCorrected(row) && "corrected", atlas && !row.box && "not on the map"];
  const name = [`#${selection.indexOf(row) + 1}`, row.date, fileName(row)].filter(Boolean).join(" · ");
  return [
    row.before ? make("span", "pair", picture(row, "earlier"), picture(row)) : picture(row),
    make(
      "span",
      "",
      make("span", row.caption ? "caption" : "quiet", ...marked(row.caption || "No caption", terms)),
      make("small", "rating", figures.length ? keyed(scheme().colour(row), ...figures) : ""),
      make("small", "", ...notes.filter(Boolean).map((note) => make("span", `tag ${note}`, note)), name),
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
      const across = inGallery() ? getComputedStyle($("list")).gridTemplateColumns.split(" ").length : 1;
      const step = { ArrowDown: across, ArrowRight: 1, ArrowUp: -across, ArrowLeft: -1 }[event.key];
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

// Shows some rows on the map, and some in the list.
function present(onMap, inList) {
  atlas?.show(onMap, scheme().colour);
  selection = inList;
  $("nothing").hidden = selection.length > 0;
  buttons.clear();
  $("list").replaceChildren();
  $("scroller").scrollTop = 0;
  listMore();
  showPosition();
}

// The legend. Its groups are filters too.

function groupKey({ value, name, colour }) {
  const box = Object.assign(make("input"), { type: "checkbox", checked: !hiddenGroups.has(value) });
  box.onchange = () => {
    hiddenGroups[box.checked ? "delete" : "add"](value);
    refresh();
  };
  return make("label", "check", box, keyed(colour, name));
}

function showLegend() {
  const { ends, groups = [], marks = [] } = scheme();
  $("key").replaceChildren(...groups.map(groupKey));
  if (!ends) return;
  const ramp = make("div", "ramp");
  ramp.style.background = ends[0] < ends[1] ? `linear-gradient(to right, ${RAMP})` : RAMP.at(-1);
  $("key").append(ramp, make("div", "ends", ...ends.map((end) => make("span", "", figure(end, $("colour").value)))));
  $("key").append(make("div", "ends", ...marks.map(([name, colour]) => keyed(colour, name))));
}

function offerSchemes(offered) {
  const kept = $("colour").value;
  const isSameKind = Object.keys(offered)[0] === Object.keys(schemes)[0];
  schemes = offered;
  $("colour").replaceChildren(...Object.entries(schemes).map(([name, { title }]) => new Option(title, name)));
  if (isSameKind && kept in schemes) $("colour").value = kept;
  showLegend();
}

function offerDates(dates) {
  const years = [...new Set(dates.map((date) => date.slice(0, 4)))].filter((year) => /^\d{4}$/.test(year));
  const shared = years.filter((year) => years.length > 1 && dates.filter((date) => date.startsWith(year)).length > 1);
  $("date").append(...[...new Set([...shared, ...dates])].sort().map((date) => new Option(date)));
  $("date").parentElement.hidden = dates.length < 2;
}

// The chosen result

function showPosition() {
  const at = selection.indexOf(chosen);
  $("position").textContent = at < 0 ? "Not in the list" : `${number(at + 1)} of ${number(selection.length)}`;
  $("previous").disabled = at < 1;
  $("next").disabled = at === selection.length - 1;
}

function facts(row) {
  const pairs = [
    ...FIGURES.map((name) => [capital(name), valueOf(row, name)?.toFixed(3)]),
    ["Tags", [...(row.tags ?? [])].map(([tag, chance]) => `${tag} ${chance.toFixed(2)}`).join(", ")],
    ["Topic", row.topic !== undefined && `${row.topic}: ${(row.words ?? []).join(" ")}`],
    ["Date", row.date],
    ["Place", row.centre && placeName(...row.centre)],
    ...["image", "before", "after"].map((name) => [capital(name), row[name]?.name]),
    ["Tile", row.width && `${row.width} × ${row.height} pixels at ${row.x}, ${row.y}`],
    ...(DATA.index ? [] : (row.own ?? [])).map((cell, at) => [DATA.own[at], !(["outline", "spot"].includes(DATA.own[at]) && row[DATA.own[at]]) && String(cell ?? "")]),
    ["Problem", row.file.problem ?? row.before?.problem],
  ];
  return pairs.flatMap(([name, text]) => (text ? [make("dt", "", name), make("dd", "", text)] : []));
}

// Makes a divider that can be dragged, or moved with the arrow keys. `moved(share)` gets its place from 0 to 1.
function divider(moved) {
  const range = Object.assign(make("input"), { type: "range", min: 0, max: 100, value: 50, ariaLabel: "Swipe between before and after" });
  const element = make("div", "swipe", make("i", ""), make("span", "", "Before"), make("span", "", "After"), range);
  element.update = range.oninput = () => {
    element.style.setProperty("--share", range.value / 100);
    moved(range.value / 100);
  };
  element.update();
  return element;
}

// Draws over the picture where the thing most likely is, or else the outline of what has changed.
function outlineOver(row, image) {
  const svg = (tag) => document.createElementNS("http://www.w3.org/2000/svg", tag);
  const [frame, path] = [svg("svg"), svg("path")];
  if (row.spot) {
    image.onload = () => {
      const { naturalWidth: width, naturalHeight: height } = image; // a whole image's row does not give its shape
      const [left, top, right, bottom] = row.spot.map((edge, at) => edge * (at % 2 ? height : width));
      frame.setAttribute("viewBox", `0 0 ${width} ${height}`);
      path.setAttribute("d", `M${left},${top}H${right}V${bottom}H${left}Z`);
    };
  } else {
    const [side, centre] = [sideOf(row.box), row.box.getCenter()];
    const ring = (points) => `M${project(points).map(({ x, y }) => [(x - centre.x) / side, (y - centre.y) / side]).join("L")}Z`;
    frame.setAttribute("viewBox", "-0.5 -0.5 1 1");
    path.setAttribute("d", ringsOf(row.outline).map(ring).join(""));
  }
  frame.append(path);
  return frame;
}

function showPicture(row) {
  const earlier = row.before && make("div", "earlier", picture(row, "earlier"));
  const image = picture(row);
  $("picture").replaceChildren(
    image,
    ...(earlier ? [earlier] : []),
    ...((row.spot && row.probability >= 0.5) || (row.outline && row.box) ? [outlineOver(row, image)] : []),
    ...(earlier ? [divider((share) => (earlier.style.clipPath = `inset(0 ${100 - 100 * share}% 0 0)`))] : []),
  );
}

function choose(row, focus) {
  buttons.get(chosen)?.removeAttribute("aria-current");
  chosen = row;
  $("detail").hidden = !row;
  if (!inGallery()) atlas.mark(row);
  if (!row) return;
  buttons.get(row)?.setAttribute("aria-current", "true");
  buttons.get(row)?.scrollIntoView({ block: "nearest" });
  showPicture(row);
  $("caption").value = row.caption;
  $("original").firstElementChild.textContent = row.original || "no caption";
  $("facts").replaceChildren(...facts(row));
  const others = row.box ? atlas.at(row.box.getCenter()).filter((other) => other !== row) : [];
  $("others").hidden = !others.length;
  $("others").lastChild.replaceChildren(
    ...others.slice(0, 20).map((other) => {
      const title = `${other.caption} (${other.date ?? fileName(other)})`;
      return Object.assign(make("button", "", picture(other)), { title, onclick: () => choose(other, true) });
    }),
  );
  showPosition();
  $("detail").dispatchEvent(new Event("chosen"));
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

// The controls

document.body.classList.toggle("as-gallery", !atlas);
document.body.classList.toggle("of-pairs", rows.some((row) => row.before));
$("view").hidden = $("geojson").hidden = !atlas;
viewed = atlas?.view();

if (atlas?.imagery.length > 1) {
  const swipe = divider((share) => atlas.swipe(share));
  $("stage").append(swipe);
  atlas.map.on("move resize zoomend", swipe.update);
  $("detail").addEventListener("chosen", () => {
    if (!chosen.box || inGallery()) return;
    const { x } = atlas.map.latLngToContainerPoint(unproject(chosen.box.getCenter()));
    swipe.lastChild.value = (100 * x) / atlas.map.getSize().x; // so that it runs through the chosen tile
    swipe.update();
  });
}

$("date").onchange = () => refresh();
$("in-view").onchange = () => {
  viewed = atlas?.view();
  refresh();
};
$("colour").onchange = () => {
  hiddenGroups.clear();
  showLegend();
  refresh();
};
$("view").onclick = () => {
  $("view").textContent = document.body.classList.toggle("as-gallery") ? "Map" : "Gallery";
  if (!inGallery()) {
    atlas.map.invalidateSize({ animate: false });
    atlas.mark(chosen);
  }
  refresh();
};
$("more").onclick = listMore;
$("fit").onclick = () => atlas.fit(atlas.shown.length && !DATA.index ? atlas.shown : atlas.all);
for (const format of ["gpkg", "geojson", "csv"]) $(format).onclick = () => exportAs(format);
$("previous").onclick = () => step(-1);
$("next").onclick = () => step(1);
$("close").onclick = dismiss;
$("detail").onkeydown = (event) => {
  const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (by && !event.target.matches("textarea, input")) step(by);
};
addEventListener("keydown", (event) => event.key === "Escape" && chosen && dismiss());
new IntersectionObserver((seen) => seen.at(-1).isIntersecting && listMore()).observe($("more"));
atlas?.map.on("moveend", () => {
  if (atlas.following) return;
  viewed = atlas.view();
  if (onlyIn()) refresh();
});
