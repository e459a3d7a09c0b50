// Builds the page from nodes. No text is ever parsed as markup, and the CSP forbids trying.

function build(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  return fill(node, children);
}

export function fill(node, ...children) {
  node.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return node;
}

// el("p.note.small", {title: "…"}, "text", node)
export function el(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = build(document.createElement(tag), attributes, children);
  node.classList.add(...classes);
  return node;
}

export const svg = (tag, attributes, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// Redraws a node only when its data has changed, so that a selection in it survives.
const drawn = new WeakMap();
export function redraw(node, data, draw) {
  const key = JSON.stringify(data);
  if (drawn.get(node) !== key) fill(node, draw(data));
  drawn.set(node, key);
}

// Whatever draws as nothing or as a plain space, or changes the order of what follows.
const UNSEEN = /((?![ \n])[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800\ufffc])/u;
// Emoji and several scripts need these, so prose keeps them. Arguments do not.
const JOINERS = /[\u200c\u200d\ufe0f\t\r]/u;
const MIXED =
  /\p{sc=Latin}[\p{sc=Cyrillic}\p{sc=Greek}]|[\p{sc=Cyrillic}\p{sc=Greek}]\p{sc=Latin}/u;

export const hasUnseen = (text) => UNSEEN.test(text);
export const hasLookAlikes = (text) => MIXED.test(text);

export function reveal(text, { prose = false } = {}) {
  const parts = String(text)
    .split(UNSEEN)
    .map((part, index) => {
      if (index % 2 === 0 || (prose && JOINERS.test(part))) return part;
      const code = part.codePointAt(0).toString(16).toUpperCase().padStart(4, "0");
      return el("mark.unseen", { title: "An invisible character" }, `U+${code}`);
    });
  const node = el("bdi");
  for (const part of parts) node.append(part);
  return node;
}

export const prose = (text) => reveal(text, { prose: true });
export const words = (code) => code[0].toUpperCase() + code.slice(1).replaceAll("_", " ");

export function span(seconds) {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 60) return `${Number(seconds.toPrecision(2))} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min`;
  if (seconds < 172800) return `${Math.round(seconds / 3600)} h`;
  return `${Math.round(seconds / 86400)} days`;
}

export function retime(node) {
  const seconds = (Date.parse(node.dateTime) - Date.now()) / 1000;
  const ahead = "ahead" in node.dataset;
  let text = seconds > -60 ? "just now" : `${span(-seconds)} ago`;
  if (ahead) text = seconds >= 1 ? `in ${span(Math.floor(seconds))}` : "now";
  if (node.textContent !== text) node.textContent = text;
  node.classList.toggle("soon", ahead && seconds < 900);
  return node;
}

export const clock = (moment) =>
  new Date(moment).toLocaleString([], { dateStyle: "medium", timeStyle: "long" });
export const when = (moment, { ahead = false } = {}) =>
  retime(el("time", { datetime: moment, title: clock(moment), "data-ahead": ahead }));

const TONES = {
  good: ["completed", "approved", "resolved", "succeeded", "ALLOW"],
  bad: ["refused", "denied", "rejected", "failed", "DENY"],
  wait: ["pending", "pending_approval", "tool_call", "ASK", "queued", "paused"],
  info: ["pending_review", "review", "spot_check", "running"],
  odd: ["unknown", "unknown_outcome"],
};
const LABELS = {
  tool_call: "Approval",
  accepted: "Under way",
  pending: "Waiting",
  pending_approval: "Needs approval",
  pending_review: "Needs review",
  unknown: "Unknown outcome",
};

export const tone = (code) => Object.keys(TONES).find((t) => TONES[t].includes(code)) ?? "plain";
export const badge = (code) => el(`span.badge.${tone(code)}`, {}, LABELS[code] ?? words(code));
export const empty = (title, text) => el("div.empty", {}, el("h2", {}, title), el("p", {}, text));
export const part = (title, ...children) => el("section.part", {}, el("h3", {}, title), children);
export const field = (label, control) => el("label.field", {}, el("span", {}, label), control);

export const facts = (pairs) =>
  el(
    "dl.facts",
    {},
    pairs
      .filter(([, value]) => value || value === 0)
      .map(([name, value]) => el("div", {}, el("dt", {}, name), el("dd", {}, value))),
  );

export const address = (page, query) => `#${page}?${new URLSearchParams(query)}`.replace(/\?$/, "");
