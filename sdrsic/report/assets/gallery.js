// Searches and sorts all of a dataset's test images, and draws only a page of them at a time.
// Captions enter the page as text nodes, never as HTML.
"use strict";

const PAGE = 24;
const byName = new Intl.Collator("en", { numeric: true }).compare;

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

// The text, with each of the searched words marked.
function marked(text, words) {
  if (!words.length) return [text];
  const pattern = words.map((word) => word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")).join("|");
  return text.split(new RegExp(`(${pattern})`, "i")).map((part, at) => (at % 2 ? make("mark", "", part) : part));
}

// Darkens the picture away from the cells that a word looked at. Each cell is a hexadecimal digit.
function shade(canvas, cells) {
  const side = Math.round(Math.sqrt(cells.length));
  const pixels = new ImageData(side, side);
  [...cells].forEach((digit, at) => (pixels.data[4 * at + 3] = 217 * (1 - parseInt(digit, 16) / 15)));
  canvas.width = canvas.height = side;
  canvas.getContext("2d").putImageData(pixels, 0, 0);
}

// A caption whose words each shade the canvas while they are pointed at.
function looking(text, attention, canvas, words) {
  const maps = attention.split(" ");
  return text.split(" ").flatMap((word, at) => {
    const span = Object.assign(make("span", "looks", ...marked(word, words)), { tabIndex: 0 });
    span.onpointerenter = span.onfocus = () => shade(canvas, maps[at]);
    span.onpointerleave = span.onblur = () => shade(canvas, "f");
    return at ? [" ", span] : [span];
  });
}

function startGallery(section) {
  const { images, models, texts } = JSON.parse(section.querySelector("script").textContent);
  const [search, order, model, seed] = ["search", "order", "model", "seed"].map((name) =>
    section.querySelector(`[name=${name}]`),
  );
  const [status, shots, more] = ["[role=status]", ".shots", "button"].map((name) => section.querySelector(name));
  const lowered = texts.map((text) => text.toLowerCase());
  let runs, words, found;

  models.forEach(({ title }, at) => model.add(new Option(title, at)));
  new Set(models.flatMap((one) => one.runs.map((run) => run.seed))).forEach((number) => seed.add(new Option(number)));
  model.parentElement.hidden = models.length < 2;
  seed.parentElement.hidden = seed.length < 2;

  function holdsWords(at) {
    const own = [...images[at].references.map(([text]) => text), ...runs.map((run) => run.captions[at])];
    const all = [images[at].name.toLowerCase(), ...own.map((text) => lowered[text])];
    return words.every((word) => all.some((text) => text.includes(word)));
  }

  // Images are sorted by this, the lowest first.
  function rank(at) {
    const scores = runs.map((run) => run.cider[at]);
    const score = model.value ? scores[model.value] : scores.reduce((sum, one) => sum + one) / scores.length;
    return { worst: score, best: -score, gap: Math.min(...scores) - Math.max(...scores), name: 0 }[order.value];
  }

  function shot(at) {
    const { name, picture, references } = images[at];
    const figure = make("figure", "", make("figcaption", "", ...marked(name, words)));
    const canvas = picture && runs.some((run) => run.attention) && make("canvas", "");
    if (picture) {
      const image = Object.assign(new Image(), { src: `data:image/webp;base64,${picture}`, alt: "" });
      figure.prepend(canvas ? make("div", "shaded", image, canvas) : image);
    }
    const said = ({ captions, attention }) =>
      canvas && attention ? looking(texts[captions[at]], attention[at], canvas, words) : marked(texts[captions[at]], words);
    const listed = references.map(([text, times]) =>
      make("li", "", ...marked(texts[text], words), ...(times > 1 ? [" ", make("small", "", `×${times}`)] : [])),
    );
    const captions = runs.map((run, place) =>
      make(
        "p",
        `said c${models[place].colour}`,
        make("small", "key", models[place].title),
        make("span", "", ...said(run)),
        make("data", "", run.cider[at].toFixed(1)),
      ),
    );
    return make("div", "card shot", figure, make("ul", "", ...listed), make("div", "", ...captions));
  }

  function drawMore() {
    const drawn = shots.childElementCount;
    shots.append(...found.slice(drawn, drawn + PAGE).map(shot));
    more.hidden = shots.childElementCount === found.length;
  }

  function update() {
    runs = models.map((one) => one.runs.find((run) => String(run.seed) === seed.value) ?? one.runs[0]);
    words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
    const ranks = images.map((_, at) => rank(at));
    found = [...images.keys()].filter(holdsWords);
    found.sort((a, b) => ranks[a] - ranks[b] || byName(images[a].name, images[b].name));
    model.disabled = !["worst", "best"].includes(order.value);
    status.textContent = `${found.length.toLocaleString("en")} of ${images.length.toLocaleString("en")} images`;
    shots.replaceChildren();
    drawMore();
  }

  section.querySelector(".controls").addEventListener("input", update);
  more.addEventListener("click", drawMore);
  update();
}

document.querySelectorAll(".gallery").forEach(startGallery);
