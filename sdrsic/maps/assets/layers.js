// The map: the imagery, the results' footprints, and pins for those too small to see.
// Places are kept as Web Mercator pixels at zoom 0, and painted on canvases, as 20,000 elements would be slow.

const SIDE = 512; // of a canvas
const TINY = 14; // pixels on screen, below which a footprint needs a pin
const PIN = 50; // pixels on screen
const BIN = 70; // pixels on screen, within which results share a pin
const DENSE = 1500; // square pixels of footprints in a bin, which can be seen without a pin
const SHARP = 40; // pixels on screen, from which a tile's own picture is drawn over its scene's cells
const MOST_PICTURES = 1200; // of results, on one canvas
const MANY = 2000; // results, whose tiny footprints are tinted but not outlined
const MARGIN = 40; // pixels around results that the map is fitted to
const CLOSEST = 22;

const POLE = 85.06; // the latitude at which the map ends

const ringsOf = ({ type, coordinates }) =>
  ({ Point: () => [[coordinates]], MultiPoint: () => coordinates.map((point) => [point]), LineString: () => [coordinates], MultiPolygon: () => coordinates.flat() })[type]?.() ?? coordinates;
const latitudesOf = (row) => ringsOf(row.geometry).flat().map((point) => point[1]);

// Everything is drawn on one copy of the world, which ends in the widest gap between the results. So 180° splits nothing.
const MIDDLE = (() => {
  const points = DATA.corners ?? DATA.rows.flatMap((row) => (row.geometry ? ringsOf(row.geometry).flat() : []));
  const degrees = [...new Set(points.map(([longitude]) => (Math.round(longitude) + 720) % 360))].sort((a, b) => a - b);
  const gaps = degrees.map((from, at) => [(degrees[at + 1] ?? degrees[0] + 360) - from, from]);
  const [width, from] = gaps.sort((a, b) => b[0] - a[0])[0] ?? [0, 180];
  return L.Util.wrapNum(from + width / 2 + 180, [-180, 180]);
})();

function project(positions) {
  const mean = positions.reduce((total, [longitude]) => total + longitude, 0) / positions.length;
  const shift = 360 * Math.round((MIDDLE - mean) / 360);
  return positions.map(([longitude, latitude]) => L.CRS.EPSG3857.latLngToPoint(L.latLng(latitude, longitude + shift), 0));
}

const unproject = (point) => L.CRS.EPSG3857.pointToLatLng(point, 0);
const sideOf = ({ min, max }) => Math.max(max.x - min.x, max.y - min.y);
const meets = (a, b) => a.min.x <= b.max.x && b.min.x <= a.max.x && a.min.y <= b.max.y && b.min.y <= a.max.y;
const grown = ({ min, max }, by) => L.bounds(min.subtract([by, by]), max.add([by, by]));
const boxOf = (some) => some.reduce((box, row) => box.extend(row.box.min).extend(row.box.max), L.bounds([]));

// Gives each row that the map can show its `rings` and its `box`.
function locate(rows) {
  for (const row of rows.filter((one) => one.geometry)) {
    const latitudes = latitudesOf(row);
    row.polar = latitudes.some((latitude) => Math.abs(latitude) > POLE);
    if (latitudes.every((latitude) => latitude > POLE) || latitudes.every((latitude) => latitude < -POLE)) continue;
    row.rings = ringsOf(row.geometry).map(project);
    row.box = L.bounds(row.rings.flat());
    const { lng, lat } = unproject(row.box.getCenter()).wrap();
    row.centre = [lng, lat].map((angle) => +angle.toFixed(6));
  }
  return rows;
}

function placeName(longitude, latitude) {
  const angle = (degrees, sides) => `${+Math.abs(degrees).toFixed(6)}° ${sides[+(degrees < 0)]}`;
  return `${angle(latitude, "NS")}, ${angle(longitude, "EW")}`;
}

function holds(row, { x, y }) {
  let inside = false;
  for (const ring of row.rings) {
    ring.forEach((a, at) => {
      const b = ring.at(at - 1);
      if (a.y > y !== b.y > y && x < a.x + ((b.x - a.x) * (y - a.y)) / (b.y - a.y)) inside = !inside;
    });
  }
  return inside || (row.box.min.equals(row.box.max) && row.box.min.equals([x, y]));
}

// A picture that lies on the map, and is decoded when it first comes into view.
class Patch {
  constructor(picture, file) {
    const mesh = picture[1];
    Object.assign(this, { picture, file });
    this.points = project(Array.from({ length: mesh.length / 2 }, (_, at) => mesh.slice(2 * at, 2 * at + 2)));
    this.box = L.bounds(this.points);
  }

  load() {
    return (this.loading ??= new Promise((done) => {
      this.image = Object.assign(new Image(), { onload: done, onerror: done, src: webp(this.picture[0]) });
    }));
  }

  // Each square of the mesh is drawn as a parallelogram, a little too large so that no seam shows.
  draw(pen, origin, zoom) {
    const across = Math.sqrt(this.points.length);
    const [width, height] = [this.image.width / (across - 1), this.image.height / (across - 1)];
    for (let row = 0; row < across - 1; row++) {
      for (let column = 0; column < across - 1; column++) {
        const [a, b, c, d] = [0, 1, across, across + 1].map((step) =>
          this.points[row * across + column + step].subtract(origin).multiplyBy(zoom),
        );
        const [right, down] = [b.add(d).subtract(a).subtract(c), c.add(d).subtract(a).subtract(b)];
        const centre = a.add(b).add(c).add(d).divideBy(4);
        const half = 0.25 + (0.5 + a.add(d).distanceTo(b.add(c)) / 4) / Math.hypot(right.x, right.y);
        pen.setTransform(right.x, right.y, down.x, down.y, centre.x, centre.y);
        pen.drawImage(this.image, column * width, row * height, width, height, -half, -half, 2 * half, 2 * half);
      }
    }
  }
}

// A layer of canvases. `paint(pen, box, zoom)` is given a canvas's place, and its pixels to one at zoom 0.
const Painted = L.GridLayer.extend({
  initialize(paint, pane) {
    L.setOptions(this, { tileSize: SIDE, maxZoom: CLOSEST, pane, noWrap: true, updateWhenZooming: false, keepBuffer: 1 });
    this.paint = paint;
    this.canvases = new Map();
    this.on("tileunload", ({ tile }) => this.canvases.delete(tile));
  },
  createTile({ x, y, z }, done) {
    const canvas = document.createElement("canvas");
    canvas.width = canvas.height = SIDE * Math.min(2, Math.ceil(devicePixelRatio));
    const side = SIDE / 2 ** z;
    const box = L.bounds([x * side, y * side], [(x + 1) * side, (y + 1) * side]);
    this.canvases.set(canvas, () => this.paint(canvas.getContext("2d"), box, canvas.width / side));
    Promise.resolve(this.canvases.get(canvas)()).then(() => done(null, canvas));
    return canvas;
  },
  repaint() {
    for (const paint of this.canvases.values()) paint();
  },
});

// Meridians and parallels, named where they cross, for bearings where there is no imagery.
function paintGraticule(pen, box, zoom) {
  const ratio = pen.canvas.width / SIDE;
  const least = (170 * ratio * 360) / (256 * zoom); // degrees between lines that leave room for a name
  const power = 10 ** Math.floor(Math.log10(least));
  const step = [1, 2, 5, 10].map((factor) => factor * power).find((degrees) => degrees >= least);
  const near = grown(box, (170 * ratio) / zoom);
  const [northWest, southEast] = [near.min, near.max].map(unproject);
  const between = (low, high) =>
    Array.from({ length: Math.floor(high / step) - Math.ceil(low / step) + 1 }, (_, at) => (Math.ceil(low / step) + at) * step);
  Object.assign(pen, { fillStyle: "#7f8a92", font: `${10 * ratio}px system-ui, sans-serif` });
  const crossing = (lat, lng) => L.CRS.EPSG3857.latLngToPoint(L.latLng(lat, lng), 0).subtract(box.min).multiplyBy(zoom).round();
  const latitudes = between(Math.max(-85, southEast.lat), Math.min(85, northWest.lat));
  const longitudes = between(northWest.lng, southEast.lng);
  for (const lat of latitudes) {
    for (const lng of longitudes) {
      const { x, y } = crossing(lat, lng);
      pen.fillText(placeName(L.Util.wrapNum(lng, [-180, 180]), lat), x + 5 * ratio, y - 5 * ratio);
    }
  }
  pen.globalAlpha = 0.22;
  for (const lat of latitudes) pen.fillRect(0, crossing(lat, 0).y, pen.canvas.width, ratio);
  for (const lng of longitudes) pen.fillRect(crossing(0, lng).x, 0, ratio, pen.canvas.height);
}

// The imagery that the page holds. `which` is "picture", or "earlier" for the first date of a change.
class HeldImagery {
  patches = [];

  constructor(map, which, rows) {
    this.own = new Map(); // each row's patch
    const made = new Map();
    const fileOf = (this.fileOf = (row) => (which === "earlier" ? row?.before : row?.file));
    for (const row of rows.filter((one) => one.box && DATA.pictures[one[which]]?.[1])) {
      if (!made.has(row[which])) made.set(row[which], new Patch(DATA.pictures[row[which]], fileOf(row)));
      this.own.set(row, made.get(row[which]));
    }
    const files = new Set(rows.map(fileOf));
    this.cells = DATA.cells.map((cell) => new Patch(cell, DATA.images[cell[2]])).filter((cell) => files.has(cell.file));
    this.layer = new Painted((...where) => this.paint(...where), which).addTo(map);
  }

  // Where images overlap, those of the results that are shown lie on top, and above all the chosen one's.
  show(shown, chosen) {
    const first = [chosen, ...shown].flatMap((row) => this.own.get(row) ?? []);
    const ranks = new Map([...new Set([chosen, ...shown].map(this.fileOf))].map((file, at) => [file, at]));
    const lowestFirst = (a, b) => (ranks.get(b.file) ?? ranks.size) - (ranks.get(a.file) ?? ranks.size);
    this.wanted = new Set(first);
    const rest = [...new Set(this.own.values())].filter((patch) => !this.wanted.has(patch));
    this.cells.sort(lowestFirst);
    this.patches = [...rest.sort(lowestFirst), ...[...this.wanted].reverse()];
    this.layer.repaint();
  }

  async paint(pen, box, zoom) {
    const onScreen = (zoom * SIDE) / pen.canvas.width;
    const cells = this.cells.filter((cell) => meets(cell.box, box));
    const isNeeded = (patch) => {
      const side = sideOf(patch.box) * onScreen;
      const under = cells.findLast((cell) => meets(cell.box, patch.box) && cell.box.contains(patch.box.getCenter()));
      return under?.file === patch.file ? side >= SHARP : side >= 3 && (!under || this.wanted.has(patch));
    };
    const patches = [...cells, ...this.patches.filter((patch) => meets(patch.box, box) && isNeeded(patch)).slice(-MOST_PICTURES)];
    if (pen.patches?.length === patches.length && patches.every((patch, at) => patch === pen.patches[at])) return;
    pen.patches = patches;
    await Promise.all(patches.map((patch) => patch.load()));
    if (patches !== pen.patches) return;
    pen.reset();
    for (const patch of patches) patch.draw(pen, box.min, zoom);
  }
}

// The imagery that a server draws, at every zoom. It shows the date of the chosen result, or else of the filter.
class ServedImagery {
  constructor(map, which) {
    this.address = (date) => address(`imagery/${which}/{z}/{x}/{y}`, date && DATA.dates.length > 1 ? { date } : {});
    const options = { pane: which, tileSize: SIDE, zoomOffset: -1, maxZoom: CLOSEST, updateWhenZooming: false, updateWhenIdle: true };
    this.layer = L.tileLayer(this.address(), options).addTo(map);
  }

  show(shown, chosen) {
    this.layer.setUrl(this.address(chosen?.date ?? $("date").value));
  }
}

class ResultMap {
  shown = []; // best first
  chosen = null;
  colour = OUTLINES.colour;
  usualSide = 0;

  // `choose(row, latlng)` is called for a click, with the result there if there is one.
  // `covered()` is the width that a card hides on the right.
  constructor(element, rows, choose, covered) {
    Object.assign(this, { choose, covered });
    const moving = !matchMedia("(prefers-reduced-motion: reduce)").matches;
    const map = (this.map = L.map(element, { minZoom: 1, maxZoom: CLOSEST, preferCanvas: true, zoomAnimation: moving, fadeAnimation: moving }));
    ["picture", "earlier", "footprints"].forEach((name, at) => (map.createPane(name).style.zIndex = 210 + at));
    this.all = DATA.corners ? [{ box: L.bounds(DATA.corners.flatMap((corner) => project([corner]))) }] : rows;
    this.fit(this.all);
    map.attributionControl.setPrefix('<a href="https://leafletjs.com">Leaflet</a>');
    L.control.scale({ position: "bottomright", imperial: false }).addTo(map);
    if (DATA.basemap) {
      L.tileLayer(DATA.basemap.url, { attribution: DATA.basemap.credit, maxNativeZoom: 19, maxZoom: CLOSEST }).addTo(map);
    } else {
      new Painted(paintGraticule, "tilePane").addTo(map);
    }
    const dates = rows.some((row) => row.before && row.box) ? ["picture", "earlier"] : ["picture"];
    this.imagery = dates.map((which) => new (DATA.token ? ServedImagery : HeldImagery)(map, which, rows));
    this.footprints = new Painted((...where) => this.paintFootprints(...where), "footprints").addTo(map);
    [this.pins, this.chosenRing, this.pointedRing] = [0, 1, 2].map(() => L.layerGroup().addTo(map));
    map.on("moveend", () => this.placePins());
    map.on("click", ({ latlng }) => this.pick(latlng));
    map.on("keypress", ({ originalEvent: key }) => key.key === "Enter" && key.target === element && this.pick(map.getCenter()));
    map.on("mousemove", ({ latlng }) => element.classList.toggle("pointing", this.at(map.project(latlng, 0)).length > 0));
  }

  show(selection, colour) {
    Object.assign(this, { shown: selection.filter((row) => row.box), colour });
    const sides = Float64Array.from(this.shown, (row) => sideOf(row.box)).filter(Boolean).sort();
    this.usualSide = sides[sides.length >> 1] ?? 0;
    for (const imagery of this.imagery) imagery.show(this.shown, this.chosen);
    this.footprints.repaint();
    this.placePins();
  }

  // The earlier date shows on this share of the map, from its left.
  swipe(share) {
    const { x, y } = this.map.getSize();
    const [from, to] = [[0, 0], [share * x, y]].map((point) => this.map.containerPointToLayerPoint(point));
    this.map.getPane("earlier").style.clip = `rect(${from.y}px, ${to.x}px, ${to.y}px, ${from.x}px)`;
    this.map.getPane("picture").style.clip = `rect(${from.y}px, ${from.x + x}px, ${to.y}px, ${to.x}px)`;
  }

  at(point) {
    const spot = { min: point, max: point };
    return this.shown.filter((row) => meets(row.box, spot) && holds(row, point));
  }

  pick(latlng) {
    const [row] = this.at(this.map.project(latlng, 0));
    this.choose(row, latlng);
  }

  view() {
    const { min, max } = this.map.getPixelBounds();
    return L.bounds([min, max].map((point) => point.divideBy(2 ** this.map.getZoom())));
  }

  // Zooms no further than makes the first of them fill that share of the map.
  fit(some, share = 0.75) {
    const boxed = some.filter((row) => row.box);
    if (!boxed.length) return;
    const [{ min, max }, size, side] = [boxOf(boxed), this.map.getSize(), sideOf(boxed[0].box)];
    const room = Math.min(size.x - this.covered(), size.y);
    const maxZoom = side ? Math.max(1, Math.floor(Math.log2((share * room) / side))) : min.equals(max) ? 17 : CLOSEST;
    const below = boxed.length > 1 && size.x < 600 ? 2 * MARGIN : MARGIN; // a narrow map's legend spans much of it
    const padding = { paddingTopLeft: [MARGIN, MARGIN], paddingBottomRight: [MARGIN + this.covered(), below] };
    this.map.fitBounds([unproject(min), unproject(max)], { maxZoom, animate: false, ...padding });
  }

  // Marks the chosen result, lifts its picture above others of that place, and goes there unless it is in plain view.
  // While a layer is taught the map is `steady`, so that the user can watch the layer change.
  mark(row) {
    this.chosen = row;
    this.chosenRing.clearLayers();
    for (const imagery of this.imagery) imagery.show(this.shown, row);
    if (!row?.box) return;
    const [view, zoom] = [this.view(), 2 ** this.map.getZoom()];
    view.max.x -= this.covered() / zoom;
    const side = sideOf(row.box) * zoom;
    this.following = true; // this move is not the user's, so it leaves "Only in view" as it is
    if (this.steady) view.contains(row.box) || this.fit(this.all);
    else if (!view.contains(row.box) || (side && side < SHARP)) this.fit([row], DATA.index ? 0.35 : 0.75);
    this.following = false;
    this.ring(this.chosenRing, row);
  }

  ring(group, row) {
    group.clearLayers();
    if (!row?.box) return;
    const small = sideOf(row.box) * 2 ** this.map.getZoom() < TINY && (group === this.pointedRing || this.steady || !sideOf(row.box));
    for (const style of [{ color: "#000", weight: 7, opacity: 0.6 }, { color: "#fff", weight: 3 }]) {
      const options = { ...style, fill: false, interactive: false, radius: 0.85 * PIN };
      const outline = row.rings.map((ring) => ring.map(unproject));
      group.addLayer(small ? L.circleMarker(unproject(row.box.getCenter()), options) : L.polygon(outline, options));
    }
    const inner = row.outline ? ringsOf(row.outline).map((ring) => project(ring).map(unproject)) : [];
    for (const ring of inner) group.addLayer(L.polygon(ring, { color: "#ffe600", weight: 2, fill: false, interactive: false }));
  }

  // Tinted when small, and only outlined when large enough to see what is inside.
  // The tint is painted solid and then faded, so that overlapping results do not mix their colours.
  paintFootprints(pen, box, zoom) {
    const ratio = pen.canvas.width / SIDE;
    const near = grown(box, 4 / zoom);
    const here = this.shown.filter((row) => meets(row.box, near)).reverse();
    const trace = (row, inset) => {
      const centre = row.box.getCenter();
      pen.fillStyle = pen.strokeStyle = this.colour(row);
      pen.beginPath();
      for (const ring of row.rings) {
        ring.forEach(({ x, y }, at) =>
          pen[at ? "lineTo" : "moveTo"](
            (x + (centre.x - x) * inset - box.min.x) * zoom,
            (y + (centre.y - y) * inset - box.min.y) * zoom,
          ),
        );
        pen.closePath();
      }
    };
    const usual = (this.usualSide * zoom) / ratio;
    const tint = this.colour === OUTLINES.colour ? 0 : Math.min(0.6, 0.2 * Math.log2(100 / usual));
    pen.reset();
    if (tint > 0) {
      for (const row of here) {
        trace(row, 0);
        pen.fill("evenodd");
      }
      Object.assign(pen, { globalCompositeOperation: "destination-in", globalAlpha: tint });
      pen.fillRect(0, 0, pen.canvas.width, pen.canvas.height);
      Object.assign(pen, { globalCompositeOperation: "source-over", globalAlpha: 1 });
    }
    for (const row of here) {
      const side = (sideOf(row.box) * zoom) / ratio;
      if (side < TINY && tint > 0 && this.shown.length > MANY) continue;
      const width = side < 30 ? 1 : side < 100 ? 1.5 : 2.5;
      trace(row, side < TINY ? 0 : width / side); // inside its edge, so that neighbours both show their colours
      pen.lineWidth = ratio * width;
      pen.stroke();
    }
  }

  // Tiny results are gathered in bins. One in or beside a densely covered bin is plain to see, and gets no pin.
  placePins() {
    const [view, zoom, bins] = [this.view(), 2 ** this.map.getZoom(), new Map()];
    const key = (column, row) => `${column} ${row}`;
    for (const row of this.shown) {
      const side = sideOf(row.box) * zoom;
      if (side >= TINY || !meets(row.box, view) || (DATA.index && row.label === false)) continue;
      const place = row.box.getCenter().multiplyBy(zoom);
      const { x, y } = place.divideBy(BIN).floor();
      if (!bins.has(key(x, y))) bins.set(key(x, y), { x, y, place, members: [], area: 0 });
      const bin = bins.get(key(x, y));
      bin.members.push(row);
      bin.area += side ** 2;
    }
    const around = ({ x, y }) => [-1, 0, 1].flatMap((dx) => [-1, 0, 1].flatMap((dy) => bins.get(key(x + dx, y + dy)) ?? []));
    const pinned = new Set();
    for (const bin of bins.values()) {
      if (sideOf(bin.members[0].box) && around(bin).some((other) => other.area > DENSE)) continue;
      const host = around(bin).find((other) => pinned.has(other) && sideOf(L.bounds(other.place, bin.place)) < PIN + 6);
      if (host) host.members = host.members.concat(bin.members);
      else pinned.add(bin);
    }
    this.pins.clearLayers();
    for (const { members, place } of pinned) this.pins.addLayer(this.pin(members, unproject(place.divideBy(zoom))));
  }

  // It has the picture and colour of its best result, and their number if there are several.
  pin(members, latlng) {
    const [face, count, picture] = [document.createElement("span"), members.length, pictureOf(members[0])];
    if (count > 1) face.append(Object.assign(document.createElement("b"), { textContent: count.toLocaleString("en") }));
    if (picture) face.style.backgroundImage = `url("${picture}")`;
    face.style.setProperty("--colour", this.colour(members[0]));
    const icon = L.divIcon({ html: face, className: "pin", iconSize: [PIN, PIN] });
    const title = count > 1 ? `${count.toLocaleString("en")} results` : members[0].caption;
    return L.marker(latlng, { icon, title, keyboard: false }).on("click", () => {
      const onePlace = sideOf(boxOf(members)) <= sideOf(members[0].box) || this.map.getZoom() === CLOSEST;
      return onePlace ? this.choose(members[0]) : this.fit(members);
    });
  }
}
