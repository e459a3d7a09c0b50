// A live list beside the item that is open. Rows hold still while someone is using them.

import { el, empty, fill, redraw } from "./dom.js";

const TOUCH_QUIET_MS = 4000;

export function liveList({ label, draw, key, href }) {
  const rows = new Map();
  const list = el("ul.rows", { "aria-label": label });
  const blank = el("div", {}, empty("Loading…", ""));
  const more = el("button.more", { hidden: true, onclick: showNew });
  const scroll = el("div.scroll", {}, list, blank);
  const node = el("div.list", {}, scroll, more);
  let [latest, chosen, question] = [[], null, null];
  let touchedAt = -Infinity;
  list.addEventListener("touchstart", () => (touchedAt = performance.now()), { passive: true });
  list.addEventListener("keydown", (event) => {
    const step = { ArrowDown: "nextSibling", ArrowUp: "previousSibling" }[event.key];
    if (!step) return;
    event.preventDefault();
    event.target.closest("li")[step]?.firstChild.focus();
  });

  const inUse = () =>
    (matchMedia("(hover: hover)").matches && list.matches(":hover")) ||
    list.querySelector(":focus-visible") ||
    performance.now() - touchedAt < TOUCH_QUIET_MS;

  function showNew() {
    arrange();
    list.querySelector("a")?.focus();
  }

  function arrange() {
    const wanted = new Set(latest.map(key));
    const focused = list.contains(document.activeElement) && document.activeElement;
    for (const [name, row] of rows) if (!wanted.has(name)) rows.delete(name) && row.remove();
    latest.forEach((item, index) => {
      if (!rows.has(key(item))) rows.set(key(item), el("li", {}, el("a.row")));
      const row = rows.get(key(item));
      if (list.children[index] !== row) list.insertBefore(row, list.children[index] ?? null);
    });
    blank.hidden = latest.length > 0;
    paint();
    if (focused) (focused.isConnected ? focused : list.querySelector("a"))?.focus();
  }

  function paint() {
    const items = new Map(latest.map((item) => [key(item), item]));
    for (const [name, { firstChild: link }] of rows) {
      link.classList.toggle("gone", !items.has(name));
      link.setAttribute("aria-current", String(name === chosen));
      if (!items.has(name)) continue;
      link.href = href(items.get(name));
      redraw(link, items.get(name), draw);
    }
    const fresh = [...items.keys()].filter((name) => !rows.has(name)).length;
    more.hidden = fresh === 0;
    fill(more, `Show ${fresh} new`);
  }

  const focus = (name) => (rows.get(name) ?? list.firstChild)?.firstChild.focus();

  return {
    node,
    focus,
    // `asked` is the search and filters. Only news waits: what the person did shows at once.
    show(items, { asked, nothing, now }) {
      const isNewQuestion = JSON.stringify(asked) !== question;
      [latest, question] = [items, JSON.stringify(asked)];
      redraw(blank, nothing, () => empty(...nothing));
      if (isNewQuestion || now || !inUse()) arrange();
      else paint();
      if (isNewQuestion) scroll.scrollTop = 0;
    },
    choose(name) {
      const left = rows.get(chosen);
      chosen = name;
      paint();
      if (!name) left?.firstChild.focus();
    },
    neighbour(name) {
      const row = rows.get(name)?.nextSibling ?? rows.get(name)?.previousSibling;
      return [...rows].find(([, each]) => each === row)?.[0];
    },
  };
}

// On a phone only one of the two halves shows, so focus must follow the person's choice.
export function split(side) {
  const pane = el("div.pane", { tabindex: -1 });
  const node = el("div.split", {}, el("div.side", {}, side), pane);
  return {
    node,
    open(content, chosen) {
      fill(pane, content);
      node.classList.toggle("chosen", chosen);
      pane.scrollTop = 0;
      if (chosen) pane.focus({ preventScroll: true });
    },
  };
}
