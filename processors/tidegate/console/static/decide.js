// The actions of one item. A button is never added, moved or removed once it is drawn.

import { el, field, fill } from "./dom.js";
import { amendmentFields, operationFields, ways } from "./fields.js";
import { Refused } from "./http.js";
import { forget, kept, keysUnder } from "./memory.js";
import { isUnderWay, sent, statusLine } from "./outbox.js";
import { plainly } from "./wording.js";

// A double click on a row must not land on a button that was not there for the first click.
const SETTLE_MS = 400;

const action = (label, type, noun, look, read = () => ({})) => ({ label, type, noun, look, read });

function replyField(key, label, rows) {
  const control = kept(el("textarea", { rows }), `${key} reply`);
  const read = () => control.value.trim() || undefined;
  return {
    node: field(label, control),
    read,
    reject: action("Reject", "reject", "rejection", "danger", () => ({ reply: read() })),
    // For a command that has no place for a reply, which must not be dropped without a word.
    refuse(why) {
      if (read()) throw new Refused(400, why);
    },
  };
}

function heldCall(item, key) {
  const reply = replyField(key, "Reply to the requester, if you reject", 1);
  const amendments = amendmentFields(item, key);
  const approve = action("Approve", "approve", "approval", "primary", () => {
    reply.refuse("An approval carries no reply. Clear the reply, or move it to the note.");
    return { arguments: amendments.read() };
  });
  approve.rename = () => (amendments.any() ? "Approve with changes" : "Approve");
  return { fields: [amendments.nodes, reply.node], actions: [approve, reply.reject] };
}

function review(item, key, { tools, has_lookup, has_draft }) {
  const reply = replyField(key, "Your reply to the requester", 3);
  const operation = operationFields(tools, key);
  const hint = (text) => el("p.hint", {}, text);
  const route = (label, name, text) => ({
    label,
    node: hint(text),
    read() {
      reply.refuse(`“${label}” writes its own reply. Clear yours, or choose “Reply”.`);
      return { route: name };
    },
  });
  const answer = () => {
    if (!reply.read()) throw new Refused(400, "Write a reply first.");
    return { reply: reply.read() };
  };
  const choices = [
    { label: "Reply", node: el("div"), read: answer },
    has_lookup && route("Look up", "lookup", "Answer with the desk's lookup, as the requester."),
    has_draft && route("Draft", "draft", "Let the chat model write the reply."),
    tools.length > 0 && {
      label: "Run a tool",
      node: el(
        "div",
        {},
        operation.node,
        hint("It runs under your authority. What you read, or a step that fails, shows below."),
      ),
      read: () => ({ operation: operation.read(), reply: reply.read() }),
    },
  ];
  const way = ways("What to do", key, choices.filter(Boolean));
  return {
    fields: [way.node, reply.node],
    actions: [action("Send decision", "review", "decision", "primary", way.read), reply.reject],
  };
}

const spotCheck = (item) => ({
  actions: [
    action("Right route", "review", "answer", "plain", () => ({ route: item.decision })),
    action("Wrong route", "reject", "answer", "plain"),
  ],
});

const unknownOutcome = () => ({
  actions: [
    action("It succeeded", "resolve", "answer", "plain", () => ({ outcome: "succeeded" })),
    action("It failed", "resolve", "answer", "plain", () => ({ outcome: "failed" })),
  ],
});

const FORMS = { tool_call: heldCall, review, unknown_outcome: unknownOutcome };

// `onSend` is told when the person presses a button.
export function decisionForm(first, session, onSend) {
  const key = `item ${first.approval_id}`;
  const { fields, actions } = (first.spot_check ? spotCheck : FORMS[first.kind])(
    first,
    key,
    session,
  );
  const note = kept(el("input", { type: "text", autocomplete: "off" }), `${key} note`);
  const [line, hints] = [el("p.answer", { role: "status" }), el("div")];
  const status = statusLine(line, key);
  let [item, settled] = [first, false];

  const barred = (type) =>
    !settled || item?.state !== "pending" || Boolean(item.refusals[type]) || isUnderWay(sent(key));
  const buttons = actions.map((each) =>
    el(`button.button.${each.look}`, { onclick: () => barred(each.type) || send(each) }),
  );

  // aria-disabled, because a disabled button would drop the keyboard's focus.
  function show() {
    actions.forEach(({ type, label, rename }, index) => {
      buttons[index].setAttribute("aria-disabled", String(barred(type)));
      const text = rename?.() ?? label;
      if (buttons[index].textContent !== text) buttons[index].textContent = text;
    });
    status.show();
    const refusals = item?.state === "pending" ? Object.values(item.refusals) : [];
    const told = [...new Set(refusals.filter(Boolean).map(plainly))];
    if (hints.textContent !== told.join(""))
      fill(
        hints,
        told.map((text) => el("p.hint", {}, text)),
      );
  }

  async function send({ type, noun, read }) {
    const body = () => ({
      type,
      approval_id: first.approval_id,
      note: note.value.trim() || undefined,
      ...read(),
    });
    onSend();
    const sending = status.send("commands", body, { noun });
    show();
    await sending;
    show();
    session.refresh();
  }

  setTimeout(() => {
    settled = true;
    show();
  }, SETTLE_MS);
  const any = Object.values(first.refusals).includes(null);
  return {
    node: el(
      "section.decide",
      { "aria-label": "Your decision", oninput: show },
      any && el(`div.fields.${first.kind}`, {}, fields, field("Note for staff (optional)", note)),
      el("div.buttons", {}, buttons, line),
      hints,
    ),
    update(latest) {
      item = latest;
      if (item && item.state !== "pending") keysUnder(`${key} `).forEach(forget);
      show();
    },
  };
}
