// Recent requests, and the timeline of one.

import { find, get } from "./api.js";
import { callPart, whyHeld } from "./calls.js";
import {
  address,
  badge,
  clock,
  el,
  empty,
  facts,
  part,
  prose,
  redraw,
  reveal,
  span,
  tone,
  when,
  words,
} from "./dom.js";
import { listFilters, pager } from "./filters.js";
import { liveList, split } from "./list.js";
import { isLate, isUnderWay, sent, statusLine } from "./outbox.js";
import { dollars } from "./plots.js";
import { decision, plainly } from "./wording.js";

const LOADING = ["Loading…", "The console is still reading recent history."];
const WAITS = {
  tool_call: "Held for approval",
  review: "Held for review",
  unknown_outcome: "Held for a check of the outcome",
};

const row = (item) => [
  el("span.top", {}, badge(item.status), el("span.aside", {}, when(item.started_at))),
  el("span.line", {}, prose(item.summary || words(item.route ?? "request"))),
  el("span.line.small", {}, reveal(`${item.principal_id} · ${item.request_id}`)),
];

export function requestsPage(session) {
  let [chosen, card] = [undefined, null];
  const filters = listFilters("requests", { shelf: "all" }, () => {
    back.href = filters.href();
    session.refresh();
  });
  const back = el("a.back", {}, "← Requests");
  const list = liveList({
    label: "Requests",
    draw: row,
    key: (item) => JSON.stringify([item.principal_id, item.request_id]),
    href: (item) => filters.href({ principal: item.principal_id, id: item.request_id }),
  });
  const pages = pager(filters);
  const halves = split([
    el(
      "div.head",
      {},
      el("h1", {}, "Requests"),
      filters.tabs("shelf", { all: "All", open: "Still open" }),
      filters.search("Search requests", "Order, text, rule, person or id"),
    ),
    list.node,
    pages.node,
  ]);
  return {
    node: halves.node,
    go(query) {
      const [id, principal] = [query.get("id"), query.get("principal") ?? ""];
      const key = id && JSON.stringify([principal, id]);
      filters.load(query, id ? { principal, id } : {});
      back.href = filters.href();
      if (key === chosen) return;
      chosen = key;
      card = id ? timelineCard(principal, id, session, back) : null;
      const hint = "You will see what was asked, each step, and the reply.";
      halves.open(card ? card.node : empty("Choose a request", hint), Boolean(card));
      list.choose(key);
    },
    async refresh({ loading }) {
      const asked = filters.values();
      const [found] = await Promise.all([get("requests", asked), card?.refresh(loading)]);
      if (asked !== filters.values()) return;
      const nothing = asked.q
        ? ["Nothing matches", "Try fewer words."]
        : ["No requests", `None in the last ${span(session.window_seconds)} that you may see.`];
      list.show(found.items, { asked, nothing: loading ? LOADING : nothing });
      pages.show(found);
    },
  };
}

// The controls are above the timeline, which grows.
function timelineCard(principal, id, session, back) {
  const form = `cancel ${JSON.stringify([principal, id])}`;
  const [state, body, line] = [el("span"), el("div"), el("p.answer", { role: "status" })];
  const status = statusLine(line, form);
  const cancel = el("button.button.danger.absent", { onclick: send }, "Cancel request");
  const open = el("a.button.plain.absent", {}, "Open in inbox");
  const controls = el("div.part", { hidden: true }, el("div.buttons", {}, open, cancel), line);

  async function send() {
    if (isUnderWay(sent(form))) return;
    const fields = { type: "cancel", request_id: id, requester_id: principal };
    await status.send("commands", () => fields, { noun: "cancellation" });
    session.refresh();
  }

  function absence(loading) {
    const entry = sent("request");
    if (entry?.id === id && isLate(entry) && !loading)
      return [
        "Queued; the workers are not answering",
        "Kafka has your request, and it will run when they are back. Do not send it again.",
      ];
    if (entry?.id === id && isUnderWay(entry)) return ["Queued", "Kafka has your request."];
    if (loading) return LOADING;
    return [
      "Not found",
      "It may still be queued, be older than the console remembers, or not be yours to see.",
    ];
  }

  return {
    node: el(
      "article.card",
      {},
      back,
      el(
        "header",
        {},
        el("div.title", {}, el("h2.mono", {}, reveal(id)), state),
        el("p.sub", {}, "From ", el("b", {}, reveal(principal))),
      ),
      controls,
      body,
    ),
    async refresh(loading) {
      const trail = await find("request", { principal, id });
      if (trail?.may_cancel || trail?.approval_id) controls.hidden = false;
      cancel.classList.toggle("absent", !trail?.may_cancel);
      cancel.setAttribute("aria-disabled", String(isUnderWay(sent(form))));
      open.classList.toggle("absent", !trail?.approval_id);
      if (trail?.approval_id) open.href = address("inbox", { id: trail.approval_id });
      status.show();
      redraw(state, trail?.status, (code) => code && badge(code));
      if (trail) redraw(body, [trail, loading], () => story(trail, loading));
      else redraw(body, absence(loading), (texts) => empty(...texts));
    },
  };
}

const wait = (item) =>
  part(
    WAITS[item.kind],
    whyHeld(item),
    item.state !== "pending" &&
      el(
        "p.hint",
        {},
        el("a", { href: address("inbox", { id: item.approval_id }) }, decision(item)),
        item.decided_by && [" by ", reveal(item.decided_by)],
        item.note && [" · Note: ", prose(item.note)],
      ),
  );

const step = (each) =>
  el(
    `li.${tone(each.mark)}`,
    {},
    el("span.stage", {}, prose(each.sentence)),
    el("span.offset", { title: clock(each.at) }, `+${span(each.after)}`),
  );

function story(trail, loading) {
  const { usage } = trail;
  const records = trail.steps.map((each) => each.record).filter(Boolean);
  const gap = loading
    ? "Loading the steps…"
    : "Some steps are not held here. The command tidegate audit show has them all.";
  return [
    trail.text && part("The request", el("blockquote", {}, prose(trail.text))),
    trail.reply && part("Reply", el("blockquote", {}, prose(trail.reply))),
    trail.reason && part("How it ended", el("p.why", {}, prose(plainly(trail.reason)))),
    trail.waits.filter((item) => !item.spot_check).map(wait),
    trail.calls.map((call) => callPart(call)),
    part(
      "Timeline",
      (loading || !trail.whole) && el("p.hint", {}, gap),
      el("ol.steps", {}, trail.steps.map(step)),
      records.length > 0 &&
        el(
          "details.fine",
          {},
          el("summary", {}, "As the audit log has it"),
          el("pre", {}, prose(records.join("\n\n"))),
        ),
    ),
    facts([
      ["Received", clock(trail.started_at)],
      ["Route", trail.route && words(trail.route)],
      ["Model calls", usage && `${usage.decision_calls} decision, ${usage.chat_calls} chat`],
      ["Cost", usage && (usage.cost_usd === null ? "Not known" : dollars(Number(usage.cost_usd)))],
      ["Trace id", trail.trace_id],
    ]),
  ];
}
