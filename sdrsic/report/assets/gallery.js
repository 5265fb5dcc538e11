// Searches and sorts all of a dataset's test images, and draws only a page of them at a time.
// A gallery's view is kept in the address, as in ?ucm.search=harbor&ucm.order=best, so that links and Back restore it.

const PAGE = 24;
const byName = new Intl.Collator("en", { numeric: true }).compare;
const mean = (values) => values.reduce((sum, value) => sum + value) / values.length;

// Each order reads one figure of the chosen model's run, or of all models' runs, and gives an image its rank, the lowest first.
const ORDERS = {
  worst: { figure: "cider", rank: mean },
  best: { figure: "cider", rank: (values) => -mean(values) },
  gap: { figure: "cider", rank: (values) => Math.min(...values) - Math.max(...values), ofAll: true },
  unsure: { figure: "confidence", rank: mean },
  sure: { figure: "confidence", rank: (values) => -mean(values) },
  name: { figure: "cider", rank: () => 0, ofAll: true },
};

// Darkens the picture away from the cells that a word looked at. Each cell is a hexadecimal digit.
function shade(canvas, cells) {
  const side = Math.round(Math.sqrt(cells.length));
  const pixels = new ImageData(side, side);
  [...cells].forEach((digit, at) => (pixels.data[4 * at + 3] = 217 * (1 - parseInt(digit, 16) / 15)));
  canvas.width = canvas.height = side;
  canvas.getContext("2d").putImageData(pixels, 0, 0);
}

// A caption whose words each shade the canvas while they are pointed at.
function looking(text, attention, canvas, terms) {
  const maps = attention.split(" ");
  const found = splitByTerms(text, terms).flatMap((part, at) => Array(part.length).fill(at % 2)); // by character
  let end = -1;
  return text.split(" ").flatMap((word, at) => {
    const isFound = found.slice(end + 1, (end += word.length + 1)).includes(1);
    const span = Object.assign(make("span", "looks", isFound ? make("mark", "", word) : word), { tabIndex: 0 });
    span.onpointerenter = span.onfocus = () => shade(canvas, maps[at]);
    span.onpointerleave = span.onblur = () => shade(canvas, "f");
    return at ? [" ", span] : [span];
  });
}

class Gallery {
  constructor(section) {
    Object.assign(this, JSON.parse(section.querySelector("script").textContent)); // images, models, topics and texts
    const find = (selector) => section.querySelector(selector);
    this.printed = find(".printed");
    [this.section, this.form, this.shots, this.more] = [section, find("form"), find(".shots"), find("button")];
    [this.status, this.alert, this.drawn, this.link] = ["[role=status]", "[role=alert]", ".drawn", ".view"].map(find);

    const { model, seed, topic } = this.form.elements;
    model.append(...this.models.map(({ title }) => new Option(title)));
    const seeds = new Set(this.models.flatMap(({ runs }) => runs.map((run) => String(run.seed))));
    seed.append(...[...seeds].map((number) => new Option(number)));
    topic.append(...Object.entries(this.topics).map(([n, words]) => new Option(`${n}: ${words.slice(0, 3).join(", ")}`, n)));
    model.parentElement.hidden = this.models.length < 2;
    for (const select of [seed, topic]) select.parentElement.hidden = select.length < 2;
    this.defaults = Object.fromEntries([...this.form.elements].map(({ name, value }) => [name, value]));

    this.form.onsubmit = (event) => event.preventDefault();
    this.form.oninput = () => {
      this.update(PAGE);
      this.remember();
    };
    this.more.onclick = () => {
      this.draw(PAGE)[0].focus();
      this.remember();
    };
  }

  // The address

  key(name) {
    return `${this.section.dataset.name}.${name}`;
  }

  // What differs from the first view, as parameters.
  view() {
    const changed = [...this.form.elements].filter(({ name, value }) => value !== this.defaults[name]);
    const pairs = changed.map(({ name, value }) => [this.key(name), value]);
    if (this.shots.childElementCount > PAGE) pairs.push([this.key("shown"), this.shots.childElementCount]);
    return new URLSearchParams(pairs);
  }

  // The present address, with another view of this gallery.
  address(view) {
    const url = new URL(location);
    url.search = new URLSearchParams([...[...url.searchParams].filter(([key]) => !key.startsWith(this.key(""))), ...view]);
    return url;
  }

  remember() {
    history.replaceState(history.state, "", this.address(this.view()));
  }

  // Draws the view that the address asks for, and tells whether that changed anything.
  restore() {
    const [asked, unknown] = [this.asked(), []];
    if (this.found && !this.unknown && String(asked) === String(this.view())) return false;
    for (const control of this.form.elements) {
      const value = asked.get(this.key(control.name)) ?? this.defaults[control.name];
      const known = !control.options || [...control.options].some((option) => option.value === value);
      control.value = known ? value : this.defaults[control.name];
      if (!known) unknown.push(`The link asks for the ${control.name} “${value}”, which this report does not have.`);
    }
    this.update(Math.max(Number(asked.get(this.key("shown"))) || 0, PAGE), unknown);
    return true;
  }

  asked() {
    return new URLSearchParams([...new URLSearchParams(location.search)].filter(([key]) => key.startsWith(this.key(""))));
  }

  // Choosing the images

  // An image's captions by topic, each with its model. Those that were predicted come first.
  byTopic(at) {
    const rows = this.runs.flatMap(({ model, run }) =>
      (run?.byTopic?.[at] ?? []).map(([topic, text, probability, predicted]) => ({ model, topic, text, probability, predicted })),
    );
    return rows.sort((a, b) => b.predicted - a.predicted);
  }

  isChosen(model) {
    return ["", model.title].includes(this.form.elements.model.value);
  }

  // The search looks at the chosen model's captions alone, so only those are marked.
  termsFor(model) {
    return this.isChosen(model) ? this.terms : [];
  }

  passes(at, topic) {
    const { name, references } = this.images[at];
    const byTopic = this.byTopic(at);
    if (topic && !byTopic.some((row) => row.topic === Number(topic))) return false;
    const captions = this.runs.filter(({ model }) => this.isChosen(model)).flatMap(({ run }) => run?.captions[at] ?? []);
    const topical = byTopic.filter(({ model }) => this.isChosen(model)).map((row) => row.text);
    const places = [...references.map(([text]) => text), ...captions, ...topical];
    return matches([name, ...places.map((place) => this.texts[place])], this.terms);
  }

  update(count, unknown = []) {
    const { search, order, seed, topic } = this.form.elements;
    const { figure, rank, ofAll = false } = ORDERS[order.value];
    this.terms = parseQuery(search.value);
    this.runs = this.models.map((one) => ({ model: one, run: one.runs.find((run) => String(run.seed) === seed.value) }));

    const judges = this.runs.filter(({ model }) => ofAll || this.isChosen(model));
    const figures = judges.map(({ run }) => run?.[figure]).filter(Boolean);
    const ranks = this.images.map((_, at) => (figures.length ? rank(figures.map((values) => values[at])) : 0));
    this.found = [...this.images.keys()].filter((at) => this.passes(at, topic.value));
    this.found.sort((a, b) => ranks[a] - ranks[b] || byName(this.images[a].name, this.images[b].name));

    const absent = this.runs.filter(({ run }) => !run).map((one) => `${one.model.title} has no run with seed ${seed.value}.`);
    const unranked = figures.length ? [] : [`There is no ${figure === "cider" ? "CIDEr" : figure} to go by, so the images are in order of name.`];
    this.unknown = unknown.length > 0;
    this.alert.textContent = [...unknown, ...absent, ...unranked].join(" ");
    this.alert.hidden = !this.alert.textContent;
    const hint = this.found.length || !this.terms.length ? "" : ". Words match whole: “pool*” also finds “pools”.";
    this.status.textContent = `${this.found.length.toLocaleString("en")} of ${counted(this.images.length, "image")}${hint}`;
    this.printed.textContent = this.settings();
    this.shots.replaceChildren();
    this.draw(count);
  }

  // Drawing them

  // Says in words what the controls are set to, since they are not printed.
  settings() {
    const used = [...this.form.elements].filter((control) => !control.parentElement.hidden && (control.options || control.value.trim()));
    const text = (control) => (control.options ? control.selectedOptions[0].text : `“${control.value.trim()}”`);
    return used.map((control) => `${control.parentElement.firstChild.data.trim()}: ${text(control)}.`).join(" ");
  }

  // Adds that many cards, and returns them.
  draw(count) {
    const start = this.shots.childElementCount;
    const cards = this.found.slice(start, start + count).map((at) => this.shot(at));
    this.shots.append(...cards);
    this.more.hidden = this.drawn.hidden = this.shots.childElementCount === this.found.length;
    this.drawn.textContent = `The first ${this.shots.childElementCount.toLocaleString("en")} are shown.`;
    this.link.href = `?${this.view()}#${this.section.id}`;
    return cards;
  }

  shot(at) {
    const { name, picture, references } = this.images[at];
    const figure = make("figure", "", make("figcaption", "", ...marked(name, this.terms)));
    const canvas = picture && this.runs.some(({ run }) => run?.attention) && make("canvas", "");
    if (picture) {
      const image = Object.assign(new Image(), { src: webp(picture), alt: "" });
      figure.prepend(canvas ? make("div", "shaded", image, canvas) : image);
    }
    const captions = make("div", "captions", ...this.runs.map(({ model, run }) => this.said(at, model, run, canvas)));
    const card = make("div", "card shot", figure, this.listed(references), captions, ...this.topicRows(at));
    return Object.assign(card, { tabIndex: -1, role: "group", ariaLabel: name });
  }

  listed(references) {
    const item = ([text, times]) =>
      make("li", "", ...marked(this.texts[text], this.terms), ...(times > 1 ? [" ", make("small", "", `×${times}`)] : []));
    return make("ul", "", ...references.map(item));
  }

  said(at, model, run, canvas) {
    const line = (...parts) => make("p", `said c${model.colour}`, make("small", "key", model.title), ...parts);
    if (!run) return line(make("span", "quiet", `No run with seed ${this.form.elements.seed.value}`));
    const text = this.texts[run.captions[at]];
    const terms = this.termsFor(model);
    const words = canvas && run.attention ? looking(text, run.attention[at], canvas, terms) : marked(text, terms);
    const confidence = run.confidence && `confidence ${run.confidence[at].toFixed(2)}, ${run.right[at] ? "right" : "wrong"}`;
    return line(make("span", "", ...words), make("data", "", run.cider[at].toFixed(1)), ...(confidence ? [make("small", "chance", confidence)] : []));
  }

  // A row for each topic: its words, the references that have it, and what each topic model wrote under it.
  topicRows(at) {
    const rows = this.byTopic(at);
    return [...new Set(rows.map((row) => row.topic))].map((topic) => {
      const href = `?${new URLSearchParams({ [this.key("topic")]: topic })}#${this.section.id}`;
      const link = Object.assign(make("a", "", `Topic ${topic}`), { href });
      link.dataset.view = "";
      const references = this.images[at].references.filter((reference) => reference[2] === topic);
      const written = ({ model, text, probability, predicted }) =>
        make(
          "p",
          `said c${model.colour}`,
          make("small", "key", model.title),
          make("span", "", ...marked(this.texts[text], this.termsFor(model))),
          make("small", "chance", `probability ${probability.toFixed(2)}${predicted ? "" : ", not predicted"}`),
        );
      return make(
        "div",
        String(topic) === this.form.elements.topic.value ? "topic chosen" : "topic",
        make("p", "", link, " ", make("small", "", this.topics[topic].join(", "))),
        references.length ? this.listed(references) : make("p", "quiet", "No reference has this topic."),
        make("div", "", ...rows.filter((row) => row.topic === topic).map(written)),
      );
    });
  }

  // Goes to a topic's images without loading the page again. The seed and the order stay.
  follow(link) {
    const view = new URLSearchParams([...this.view(), ...new URLSearchParams(link.search)]);
    for (const name of ["search", "shown"]) view.delete(this.key(name));
    view.set(this.key("topic"), view.getAll(this.key("topic")).at(-1));
    history.pushState(null, "", Object.assign(this.address(view), { hash: link.hash }));
    this.restore();
    this.section.scrollIntoView();
    this.form.elements.topic.focus({ preventScroll: true });
  }
}

const galleries = [...document.querySelectorAll(".gallery")].map((section) => new Gallery(section));
for (const gallery of galleries) {
  gallery.restore();
  gallery.section.closest("article").addEventListener("click", (event) => {
    const link = event.target.closest("a[data-view]");
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    gallery.follow(link);
  });
}

// When Back or Forward redraws a gallery, the browser loses the focus and may jump to the address's fragment.
// So each entry of the history keeps its own place, which is restored once the browser has done that.
const stops = () => [...document.querySelectorAll("a, .shot, .looks")];
const keepPlace = () => history.replaceState({ top: scrollY, focus: stops().indexOf(document.activeElement) }, "");
for (const event of ["scrollend", "click"]) addEventListener(event, keepPlace, true);
for (const event of ["popstate", "pageshow"]) {
  addEventListener(event, () => {
    const redrawn = galleries.filter((gallery) => gallery.restore());
    if (!redrawn.length || !history.state) return;
    const { top, focus } = history.state;
    requestAnimationFrame(() => {
      stops()[focus]?.focus({ preventScroll: true });
      scrollTo(0, top);
    });
  });
}
