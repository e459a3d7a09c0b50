// The fields that the forms share. Each keeps what was typed, under its `key`.

import { el, field } from "./dom.js";
import { Refused, Typed } from "./http.js";
import { kept, recall, remember } from "./memory.js";

export function operationFields(tools, key) {
  const options = tools.map(({ name }) => el("option", {}, name));
  const tool = kept(el("select", {}, options), `${key} tool`);
  const values = el("textarea.mono", { rows: 4, spellcheck: "false" });
  const about = el("p.hint");
  const place = () => `${key} arguments ${tool.value}`;
  const load = () => {
    const chosen = tools[tool.selectedIndex];
    values.value = recall(place()) ?? chosen?.template ?? "";
    about.textContent = chosen?.description ?? "";
  };
  tool.addEventListener("change", load);
  values.addEventListener("input", () => remember(place(), values.value));
  load();
  const complaint =
    'The arguments are not JSON. Write them as {"name": "text", "amount": 250}, with plain quotes.';
  return {
    node: el("div", {}, field("Tool", tool), about, field("Arguments, as JSON", values)),
    read() {
      if (!values.value.trim().startsWith("{")) throw new Refused(400, complaint);
      return { tool: tool.value, arguments: new Typed(values.value.trim(), complaint) };
    },
  };
}

// Radio buttons, each of which shows its own fields.
export function ways(legend, key, choices) {
  const first = choices.find(({ label }) => label === recall(`${key} way`)) ?? choices[0];
  const radios = choices.map((choice) =>
    el("input", { type: "radio", name: "way", checked: choice === first }),
  );
  const chosen = () => choices[radios.findIndex((radio) => radio.checked)];
  const reflect = () => choices.forEach((choice) => (choice.node.hidden = choice !== chosen()));
  const onchange = () => {
    remember(`${key} way`, chosen().label);
    reflect();
  };
  reflect();
  return {
    node: el(
      "div",
      {},
      el(
        "div.switch",
        { role: "radiogroup", "aria-label": legend, onchange },
        choices.map((choice, index) => el("label", {}, radios[index], choice.label)),
      ),
      choices.map((choice) => choice.node),
    ),
    read: () => chosen().read(),
  };
}

// One field for each argument that an approver may change. `read` gives only those that differ.
export function amendmentFields(item, key) {
  const fields = Object.entries(item.amendable).map(([name, how]) => {
    const { text = "", string } = item.arguments.find((value) => value.name === name) ?? {};
    const control = el(text.includes("\n") || text.length > 60 ? "textarea" : "input", {
      autocomplete: "off",
    });
    control.value = text;
    const shown = control.value; // A field may not hold line ends as they were.
    kept(control, `${key} amend ${name}`);
    const label = how === "lower" ? `${name} (you may lower it)` : `${name} (you may change it)`;
    const typed = () => control.value.trim();
    const isText = () => string ?? !/^([-\d[{"]|true$|false$)/.test(typed());
    const complaint = `Write ${name} as the call does, with no unit and no thousands separator.`;
    const read = () => {
      if (isText()) return control.value;
      // JSON reads 20.000 as 20, where much of the world means twenty thousand.
      if (/^-?\d+$/.test(shown) && /^-?\d+\.0+$/.test(typed()))
        throw new Refused(400, `Write ${name} as the call does: digits only, with no point.`);
      return new Typed(typed(), complaint);
    };
    return {
      name,
      node: field(label, control),
      changed: () => (string ? control.value !== shown : typed() !== shown),
      read,
    };
  });
  const changed = () => fields.filter((each) => each.changed());
  return {
    nodes: fields.map((each) => each.node),
    any: () => changed().length > 0,
    read: () =>
      changed().length
        ? Object.fromEntries(changed().map((each) => [each.name, each.read()]))
        : undefined,
  };
}
