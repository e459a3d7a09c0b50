// One item of the inbox. All above the buttons is drawn once, and news goes below them.

import { callPart, valueBox, whyHeld } from "./calls.js";
import { decisionForm } from "./decide.js";
import {
  address,
  badge,
  clock,
  el,
  empty,
  facts,
  fill,
  part,
  prose,
  redraw,
  reveal,
  tone,
  when,
  words,
} from "./dom.js";
import { decision, plainly } from "./wording.js";

const TITLES = {
  tool_call: ["Approve this call?", "A held call"],
  review: ["Review this request", "A review"],
  unknown_outcome: ["Did this call take effect?", "A call whose outcome was unknown"],
  spot_check: ["Was this routed rightly?", "A spot check"],
};
const ORIGINS = {
  client: "The requester",
  model: "A model",
  lookup: "A lookup",
  reviewer: "A reviewer",
};
const ROUTES = { lookup: "a lookup", draft: "the chat model" };

export const kindOf = (item) => (item.spot_check ? "spot_check" : item.kind);

// A decision is not yet a success, so its badge is never green.
export const decisionBadge = (item) =>
  el(`span.badge.${item.state === "rejected" ? "bad" : "plain"}`, {}, decision(item));

// What came of a decision, where that says more than the decision does.
export const cameOf = ({ outcome, state, spot_check }) =>
  !spot_check && outcome && outcome.status !== state ? outcome : null;

export function approvalCard(session, back, onSend) {
  const node = el("article.card", {}, back);
  const [title, callTitle, state] = [el("h2"), el("span"), el("span")];
  const [steps, ending] = [el("div"), el("div", { role: "status" })];
  let form;
  let awaited = false;
  const sent = () => {
    awaited = true;
    onSend();
  };
  return {
    node,
    show(item) {
      if (!item && !form)
        return redraw(node, null, () => [
          back,
          empty("No such item", "It has been forgotten, or you may not see it."),
        ]);
      if (!form) {
        form = decisionForm(item, session, sent);
        const asks = item.state === "pending" && form.node;
        const top = [back, heading(item, title, state), content(item, callTitle)];
        fill(node, top, asks, ending, steps, details(item));
      }
      form.update(item);
      const before = ending.firstChild;
      redraw(ending, item, endingOf);
      // What came of a person's own decision must not stay below the edge of the window.
      if (awaited && ending.firstChild !== before) ending.scrollIntoView({ block: "nearest" });
      if (!item) return;
      const waits = item.state === "pending";
      redraw(title, waits, () => TITLES[kindOf(item)][waits ? 0 : 1]);
      redraw(callTitle, waits, () => callTitleOf(item));
      redraw(state, item.state, () => (waits ? badge("pending") : decisionBadge(item)));
      redraw(steps, [item.calls, waits], () =>
        item.calls.toReversed().map((call, index) =>
          callPart(call, { open: index === 0, unended: waits && index === 0 && "running" }),
        ),
      );
    },
  };
}

function callTitleOf({ kind, state }) {
  if (kind !== "tool_call") return "What was sent";
  return state === "pending" ? "What will run" : "What was asked for";
}

const heading = (item, title, state) =>
  el(
    "header",
    {},
    el("div.title", {}, title, state),
    el(
      "p.sub",
      {},
      "From ",
      el("b", {}, reveal(item.principal_id)),
      " · ",
      el(
        "a",
        { href: address("requests", { principal: item.principal_id, id: item.request_id }) },
        "Timeline of ",
        reveal(item.request_id),
      ),
    ),
  );

function content(item, callTitle) {
  const waiting = item.state === "pending";
  const quote = (title, text) => text && part(title, el("blockquote", {}, prose(text)));
  const values = (title, list) => list.length > 0 && part(title, valueBox(null, list));
  const why = item.kind === "unknown_outcome" ? "What is known" : "Why it was held";
  return [
    item.tool && part(callTitle, valueBox(item.tool, item.arguments, item.amended_from)),
    item.history.length > 0 &&
      el(
        "details.part",
        {},
        el("summary", {}, `Earlier turns (${item.history.length})`),
        item.history.map((turn) =>
          el("blockquote", {}, el("b", {}, `${words(turn.role)}: `), prose(turn.text)),
        ),
      ),
    quote("The request", item.text),
    item.spot_check
      ? quote(`It was sent to ${ROUTES[item.decision]}, and the reply was`, item.draft ?? "None.")
      : [quote("A reply that was held back", item.draft), part(why, whyHeld(item))],
    quote("The last error", item.last_error),
    el(
      "div.pair",
      {},
      values("Facts that policy read", item.facts),
      values("Totals, with this call", item.totals),
    ),
    facts([
      ["Proposed by", item.proposer_id ? reveal(item.proposer_id) : ORIGINS[item.origin]],
      ["Needs the role", !item.rules.length && item.roles.join(" or ")],
      ["Urgency", item.urgency != null && `${Math.round(item.urgency * 100)} of 100`],
      ["Attempts", item.attempts],
      ["Sent", item.sent_at && clock(item.sent_at)],
      ["Expires", waiting && (item.expires_at ? when(item.expires_at, { ahead: true }) : "Never")],
    ]),
  ];
}

function endingOf(item) {
  if (!item) return el("p.ending", {}, "This item has been forgotten.");
  const voters = item.approved_by.length > 0 && reveal(item.approved_by.join(", "));
  if (item.state === "pending")
    return (
      voters &&
      el(
        "p.ending",
        {},
        el("b", {}, "Approved so far by ", voters, "."),
        ` It still needs someone with the role ${item.roles.join(" or ")}.`,
      )
    );
  const said = (label, text) =>
    text && el("blockquote", {}, el("b", {}, `${label}: `), prose(text));
  const outcome = cameOf(item);
  return el(
    "div.ending",
    {},
    el(
      "p",
      {},
      el("b", {}, decision(item)),
      item.decided_by && [" by ", reveal(item.decided_by)],
      item.decided_via && [" through ", reveal(item.decided_via)],
      item.decided_at && [", ", when(item.decided_at)],
    ),
    item.approved_by.some((id) => id !== item.decided_by) && el("p", {}, "Approvals: ", voters),
    item.amended && valueBox("Changed to", item.amended_to, item.arguments),
    said("Reply", item.reply),
    said("Note", item.note),
    outcome &&
      el(
        `p.outcome.${outcome.reason && outcome.status === "completed" ? "wait" : tone(outcome.status)}`,
        {},
        "What came of it: ",
        badge(outcome.status),
        " ",
        prose(plainly(outcome.reason)),
        outcome.next && [
          " ",
          el("a", { href: address("inbox", { id: outcome.next }) }, "Open what waits now"),
        ],
      ),
  );
}

const details = (item) =>
  el(
    "details.part.fine",
    {},
    el("summary", {}, "Identifiers and metadata"),
    facts([
      ["Opened", clock(item.opened_at)],
      ["Expiry", item.expires_at && clock(item.expires_at)],
      ["Reason code", item.reason.code],
      ["Approval id", item.approval_id],
      ["Dedup key", item.dedup_key],
      ["Trace id", item.trace_id],
      ...Object.entries(item.metadata).map(([name, value]) => [
        ["Metadata: ", reveal(name)],
        reveal(value),
      ]),
    ]),
  );
