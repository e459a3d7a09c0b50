// What waits for a person.

import { find, get } from "./api.js";
import { decisionForm } from "./decide.js";
import {
  address,
  badge,
  callBox,
  clock,
  el,
  empty,
  facts,
  fill,
  part,
  prose,
  redraw,
  reveal,
  when,
  words,
} from "./dom.js";
import { liveList, split } from "./list.js";

const TITLES = {
  tool_call: "Approve this call?",
  review: "Review this request",
  unknown_outcome: "Did this call take effect?",
};
const ORIGINS = {
  client: "The requester",
  model: "A model",
  lookup: "A lookup",
  reviewer: "A reviewer",
};
const URGENT = 0.66;

const row = (item) => [
  el(
    "span.top",
    {},
    badge(item.state === "pending" ? item.kind : item.state),
    item.state === "pending" && item.urgency >= URGENT && el("span.badge.bad", {}, "Urgent"),
    el("span.aside", {}, when(item.at)),
  ),
  el(item.tool ? "span.line.mono" : "span.line", {}, prose(item.summary)),
  el("span.line.small", {}, reveal(item.principal_id), " · ", prose(item.why)),
];

export function inboxPage(session) {
  let shelf = "pending";
  let [chosen, card] = [undefined, null];
  const tabs = ["pending", "decided"].map((name) =>
    el(
      "button",
      { "aria-pressed": String(name === shelf), onclick: (event) => turn(name, event) },
      name === "pending" ? "Waiting" : "Decided",
    ),
  );
  const list = liveList({
    label: "Inbox",
    draw: row,
    href: (item) => address("inbox", { id: item.approval_id }),
    nothing: empty("All clear", "Nothing here that you may see."),
  });
  const foot = el("p.foot");
  const halves = split([
    el("div.head", {}, el("h1", {}, "Inbox"), el("div.switch", {}, tabs)),
    list.node,
    foot,
  ]);

  function turn(name, event) {
    shelf = name;
    for (const tab of tabs) tab.setAttribute("aria-pressed", String(tab === event.target));
    session.refresh();
  }

  return {
    node: halves.node,
    go(query) {
      if (query.get("id") === chosen) return;
      chosen = query.get("id");
      card = chosen && approvalCard(session);
      halves.open(
        card
          ? card.node
          : empty(
              "Choose an item",
              "You will see what will run, why it was held and when it expires.",
            ),
        Boolean(card),
      );
      list.paint();
    },
    async refresh() {
      const [asked, shown] = [shelf, card];
      const [inbox, item] = await Promise.all([
        get("inbox", { shelf }),
        card && find("approval", { id: chosen }),
      ]);
      shown?.show(item);
      if (asked !== shelf) return;
      list.show(inbox.items);
      fill(
        foot,
        inbox.total > inbox.items.length && `The first ${inbox.items.length} of ${inbox.total}. `,
        inbox.misses_some &&
          "More is waiting than this console can hold. Raise console.max_megabytes.",
      );
    },
  };
}

// All above the buttons is drawn once, as a snapshot's content never changes. News goes below.
function approvalCard(session) {
  const back = el("a.back", { href: "#inbox" }, "← Inbox");
  const node = el("article.card", {}, back);
  const [state, ending] = [el("span"), el("div", { role: "status" })];
  let form;
  return {
    node,
    show(item) {
      if (!item && !form)
        return redraw(node, null, () => [
          back,
          empty("No such item", "It has been forgotten, or you may not see it."),
        ]);
      if (!form) {
        form = decisionForm(item, session);
        fill(
          node,
          back,
          heading(item, state),
          content(item),
          item.state === "pending" && form.node,
          ending,
          details(item),
        );
      }
      if (item?.state !== "pending") form.close();
      redraw(state, item?.state, (code) => code && badge(code));
      redraw(ending, item && [item.state, item.outcome], () => endingOf(item));
    },
  };
}

const heading = (item, state) =>
  el(
    "header",
    {},
    el("div.title", {}, el("h2", {}, TITLES[item.kind]), state),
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

function content(item) {
  const reasons = item.rules.length
    ? item.rules
    : [{ id: item.reason.code, message: item.reason.message }];
  const waiting = item.state === "pending";
  return [
    item.tool &&
      part(
        item.kind !== "tool_call" ? "What was sent" : waiting ? "What will run" : "The call",
        callBox(item.tool, item.arguments),
      ),
    item.history.length > 0 &&
      el(
        "details.part",
        {},
        el("summary", {}, `Earlier turns (${item.history.length})`),
        item.history.map((turn) =>
          el("blockquote", {}, el("b", {}, `${words(turn.role)}: `), prose(turn.text)),
        ),
      ),
    item.text && part("The request", el("blockquote", {}, prose(item.text))),
    part(
      item.kind === "unknown_outcome" ? "What is known" : "Why it was held",
      reasons.map((rule) =>
        el("p.why", {}, el("span", {}, prose(rule.message)), el("code", {}, rule.id)),
      ),
    ),
    facts([
      ["Proposed by", item.proposer_id ? reveal(item.proposer_id) : ORIGINS[item.origin]],
      ["Needs the role", item.roles.join(" or ")],
      ["Urgency", item.urgency != null && `${Math.round(item.urgency * 100)} of 100`],
      ["Attempts", item.attempts],
      ["Sent", item.sent_at && clock(item.sent_at)],
      ["Last error", item.last_error && prose(item.last_error)],
      ["Expires", waiting && (item.expires_at ? when(item.expires_at, { ahead: true }) : "Never")],
    ]),
  ];
}

function endingOf(item) {
  if (!item) return el("p.ending", {}, "This item has been forgotten.");
  return (
    item.state !== "pending" &&
    el(
      "div.ending",
      {},
      el(
        "p",
        {},
        el("b", {}, words(item.state)),
        item.decision && ` (${item.decision})`,
        item.decided_by && [" by ", reveal(item.decided_by)],
        item.decided_via && [" through ", reveal(item.decided_via)],
        " ",
        when(item.decided_at),
      ),
      item.note && el("blockquote", {}, prose(item.note)),
      item.outcome && el("p", {}, "The request is now ", badge(item.outcome)),
    )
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
      ["Approval id", item.approval_id],
      ["Dedup key", item.dedup_key],
      ["Trace id", item.trace_id],
      ...Object.entries(item.metadata).map(([name, value]) => [
        ["Metadata: ", reveal(name)],
        reveal(value),
      ]),
    ]),
  );
