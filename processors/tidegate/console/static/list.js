// A live list beside the item that is open. Rows hold still while someone is using them.

import { el, fill, redraw } from "./dom.js";

const TOUCH_QUIET_MS = 4000;

export function liveList({ label, draw, href, nothing }) {
  const rows = new Map();
  const list = el("ul.rows", { "aria-label": label });
  const blank = el("div", { hidden: true }, nothing);
  const more = el("button.more", { hidden: true, onclick: showNew });
  const node = el("div.list", {}, el("div.scroll", {}, list, blank), more);
  let latest = [];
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
    const wanted = new Set(latest.map(href));
    for (const [key, row] of rows) if (!wanted.has(key)) rows.delete(key) && row.remove();
    latest.forEach((item, index) => {
      const key = href(item);
      if (!rows.has(key)) rows.set(key, el("li", {}, el("a.row", { href: key })));
      const row = rows.get(key);
      if (list.children[index] !== row) list.insertBefore(row, list.children[index] ?? null);
    });
    blank.hidden = latest.length > 0;
    paint();
  }

  function paint() {
    const items = new Map(latest.map((item) => [href(item), item]));
    for (const [key, { firstChild: link }] of rows) {
      link.classList.toggle("gone", !items.has(key));
      link.setAttribute("aria-current", String(key === location.hash));
      if (items.has(key)) redraw(link, items.get(key), draw);
    }
    const fresh = [...items.keys()].filter((key) => !rows.has(key)).length;
    more.hidden = fresh === 0;
    fill(more, `Show ${fresh} new`);
  }

  return {
    node,
    paint,
    show(items) {
      latest = items;
      if (inUse()) paint();
      else arrange();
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
