// What the report and the map have in common: making elements, and searching by words.
// Captions and names enter a page as text, never as HTML.
"use strict";

const IN_WORD = "[\\p{L}\\p{M}\\p{N}]";
const BETWEEN_WORDS = "[^\\p{L}\\p{M}\\p{N}]+";

const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const webp = (base64) => `data:image/webp;base64,${base64}`;

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

// A pattern for each word or quoted phrase of a query. Words match whole, whatever their case and the punctuation
// between them. "-word" must be absent, and "word*" may go on.
function parseQuery(query) {
  const terms = query.normalize().replace(/[“”„«»]/g, '"').matchAll(/(-?)("[^"]*"?|[^\s,"]+)/g);
  return [...terms].flatMap(([, minus, term]) => {
    const words = term.match(new RegExp(`${IN_WORD}+\\*?`, "gu"))?.map((word) => word.replace("*", `${IN_WORD}*`));
    if (!words) return [];
    return [{ pattern: new RegExp(`(?<!${IN_WORD})${words.join(BETWEEN_WORDS)}(?!${IN_WORD})`, "iu"), wanted: !minus }];
  });
}

const matches = (texts, terms) => terms.every(({ pattern, wanted }) => texts.some((text) => pattern.test(text)) === wanted);

// The text in parts, of which every second one is what a term looks for.
function splitByTerms(text, terms) {
  const sources = terms.filter((term) => term.wanted).map((term) => term.pattern.source);
  return sources.length ? text.split(new RegExp(`(${sources.join("|")})`, "iu")) : [text];
}

const marked = (text, terms) => splitByTerms(text, terms).map((part, at) => (at % 2 ? make("mark", "", part) : part));
