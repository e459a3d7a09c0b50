// The actions of one item. A button is never added, moved or removed once it is drawn.

import { command } from "./api.js";
import { el, field } from "./dom.js";

// A double click on a row must not land on a button that was not there for the first click.
const SETTLE_MS = 400;

// Half-written text outlasts a look at another item, and a new sign-in by the same person.
const drafts = new Map();
function remembering(control, key) {
  control.value = drafts.get(key) ?? control.value;
  control.addEventListener("input", () => drafts.set(key, control.value));
  return control;
}

// Arguments travel as the text that was typed, so that no number is rounded on the way.
export function operationFields(tools) {
  const tool = el(
    "select",
    {},
    tools.map(({ name }) => el("option", {}, name)),
  );
  const values = el("textarea.mono", { rows: 4, spellcheck: "false" });
  const about = el("p.hint");
  let template = "";
  const reset = () => {
    const chosen = tools[tool.selectedIndex];
    if (values.value === template) values.value = template = chosen?.template ?? "";
    about.textContent = chosen?.description ?? "";
  };
  tool.addEventListener("change", reset);
  reset();
  return {
    node: el("div", {}, field("Tool", tool), about, field("Arguments, as JSON", values)),
    read: () => ({ tool: tool.value, arguments: values.value }),
  };
}

// Radio buttons, each of which shows its own fields.
export function ways(legend, choices) {
  const radios = choices.map((_, index) =>
    el("input", { type: "radio", name: "way", checked: index === 0 }),
  );
  const reflect = () =>
    choices.forEach((choice, index) => (choice.node.hidden = !radios[index].checked));
  reflect();
  return {
    node: el(
      "div",
      {},
      el(
        "div.switch",
        { role: "radiogroup", "aria-label": legend, onchange: reflect },
        choices.map((choice, index) => el("label", {}, radios[index], choice.label)),
      ),
      choices.map((choice) => choice.node),
    ),
    read: () => choices[radios.findIndex((radio) => radio.checked)].read(),
  };
}

function reviewWays(key, { tools, has_lookup }) {
  const reply = remembering(el("textarea", { rows: 3 }), `${key} reply`);
  const operation = operationFields(tools);
  const route = (label, name, hint) => ({
    label,
    node: el("p.hint", {}, hint),
    read: () => ({ route: name }),
  });
  return ways(
    "What to do",
    [
      { label: "Reply", node: field("Your reply", reply), read: () => ({ reply: reply.value }) },
      has_lookup &&
        route(
          "Look up",
          "lookup",
          "Answer with the desk's lookup, under the requester's authority.",
        ),
      route("Draft", "draft", "Let the chat model write the reply."),
      tools.length > 0 && {
        label: "Run a tool",
        node: operation.node,
        read: () => ({ operation: operation.read() }),
      },
    ].filter(Boolean),
  );
}

export function decisionForm(item, session) {
  const key = JSON.stringify([session.who.tenant, session.who.id, item.approval_id]);
  const note = remembering(el("input", { type: "text", autocomplete: "off" }), `${key} note`);
  const review = item.kind === "review" && reviewWays(key, session);
  const status = el("p.answer", { role: "status" });
  let [held, closed] = [true, false];

  const reject = ["Reject", "reject", "danger"];
  const actions = {
    tool_call: [["Approve", "approve", "primary"], reject],
    review: [["Send decision", "review", "primary", () => review.read()], reject],
    unknown_outcome: [
      ["It succeeded", "resolve", "plain", () => ({ outcome: "succeeded" })],
      ["It failed", "resolve", "plain", () => ({ outcome: "failed" })],
    ],
  }[item.kind];
  const barred = (type) => held || closed || Boolean(item.refusals[type]);
  const buttons = actions.map(([label, type, look, extra]) =>
    el(
      `button.button.${look}`,
      { onclick: () => barred(type) || send({ type, ...extra?.() }) },
      label,
    ),
  );

  // aria-disabled, because a disabled button would drop the keyboard's focus.
  function hold(value) {
    held = value;
    buttons.forEach((button, index) =>
      button.setAttribute("aria-disabled", String(barred(actions[index][1]))),
    );
  }

  async function send(fields) {
    hold(true);
    const body = { ...fields, approval_id: item.approval_id, note: note.value.trim() || null };
    if (await command(body, status)) closed = true;
    hold(false);
    status.scrollIntoView({ block: "nearest" });
    session.refresh();
  }

  hold(true);
  setTimeout(() => hold(false), SETTLE_MS);
  const refusals = Object.values(item.refusals);
  const any = refusals.includes(null);
  return {
    node: el(
      "section.decide",
      { "aria-label": "Your decision" },
      any && [review?.node, field("Note (optional)", note)],
      el("div.buttons", {}, buttons, status),
      [...new Set(refusals)].map((message) => message && el("p.hint", {}, message)),
    ),
    close() {
      closed = true;
      hold(held);
    },
  };
}
