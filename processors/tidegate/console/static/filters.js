// A list's search, filters and page. They live in the address, so a reload or Back keeps them.

import { address, el, fill } from "./dom.js";
import { count } from "./wording.js";

// `defaults` names the filters. `changed` is called when the person changes one.
export function listFilters(pageName, defaults, changed) {
  let values = { q: "", page: "1", ...defaults };
  let chosen = {};
  const initial = { ...values };
  const reflectors = [];
  const href = (item = {}) => {
    const set = Object.entries(values).filter(([name, value]) => value !== initial[name]);
    return address(pageName, { ...item, ...Object.fromEntries(set) });
  };
  const reflect = () => reflectors.forEach((each) => each());

  function set(name, value) {
    values = { ...values, page: "1", [name]: String(value) };
    history.replaceState(null, "", href(chosen));
    reflect();
    changed();
  }

  function bind(control, name) {
    control.addEventListener("input", () => set(name, control.value));
    reflectors.push(() => control.value === values[name] || (control.value = values[name]));
    return control;
  }

  return {
    href,
    set,
    values: () => values,
    // Takes the address's filters. `item` names what is open.
    load(query, item) {
      const given = (name) => [name, query.get(name) ?? initial[name]];
      [values, chosen] = [Object.fromEntries(Object.keys(initial).map(given)), item];
      reflect();
    },
    search: (label, placeholder) =>
      bind(el("input", { type: "search", "aria-label": label, placeholder, maxlength: 256 }), "q"),
    select: (name, label, options) =>
      bind(
        el(
          "select",
          { "aria-label": label },
          Object.entries(options).map(([value, text]) => el("option", { value }, text)),
        ),
        name,
      ),
    tabs: (name, options) =>
      el(
        "div.switch",
        {},
        Object.entries(options).map(([value, text]) => {
          const tab = el("button", { onclick: () => set(name, value) }, text);
          reflectors.push(() => tab.setAttribute("aria-pressed", String(values[name] === value)));
          return tab;
        }),
      ),
  };
}

export function pager(filters) {
  let turns = {};
  const range = el("span");
  const buttons = ["Previous", "Next"].map((name) =>
    el("button.text", { onclick: () => turns[name] && filters.set("page", turns[name]) }, name),
  );
  const node = el("div.foot.pager", { hidden: true }, range, buttons);
  return {
    node,
    show({ items, total, page, start }) {
      const end = start + items.length;
      turns = { Previous: page > 1 && page - 1, Next: end < total && page + 1 };
      node.hidden = total === 0;
      fill(range, `${count(start + 1)}–${count(end)} of ${count(total)}`);
      for (const button of buttons)
        button.setAttribute("aria-disabled", String(!turns[button.textContent]));
    },
  };
}
