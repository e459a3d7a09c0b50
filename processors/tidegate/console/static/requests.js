// Recent requests, and the timeline of one.

import { command, find, get } from "./api.js";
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
  span,
  tone,
  when,
  words,
} from "./dom.js";
import { liveList, split } from "./list.js";
import { dollars } from "./plots.js";

const row = (item) => [
  el("span.top", {}, badge(item.status), el("span.aside", {}, when(item.started_at))),
  el("span.line.mono", {}, reveal(item.request_id)),
  el(
    "span.line.small",
    {},
    reveal([item.principal_id, item.route, ...item.tools].filter(Boolean).join(" · ")),
  ),
];

export function requestsPage(session) {
  let [chosen, card] = [undefined, null];
  const search = el("input", {
    type: "search",
    placeholder: "Id, tool or status",
    "aria-label": "Find a request",
    oninput: session.refresh,
  });
  const list = liveList({
    label: "Requests",
    draw: row,
    href: (item) => address("requests", { principal: item.principal_id, id: item.request_id }),
    nothing: empty(
      "No requests",
      `None in the last ${span(session.window_seconds)} that you may see.`,
    ),
  });
  const foot = el("p.foot");
  const halves = split([el("div.head", {}, el("h1", {}, "Requests"), search), list.node, foot]);
  return {
    node: halves.node,
    go(query) {
      if (String(query) === chosen) return;
      chosen = String(query);
      card = query.has("id") && timelineCard(query, session);
      halves.open(
        card
          ? card.node
          : empty("Choose a request", "You will see each step that the audit log holds for it."),
        Boolean(card),
      );
      list.paint();
    },
    async refresh() {
      const [found] = await Promise.all([
        get("requests", { q: search.value.slice(0, 256) }),
        card && card.refresh(),
      ]);
      list.show(found.items);
      fill(
        foot,
        found.total > found.items.length && `The latest ${found.items.length} of ${found.total}.`,
      );
    },
  };
}

// The controls are above the timeline, which grows.
function timelineCard(query, session) {
  const [id, principal] = [query.get("id"), query.get("principal") ?? ""];
  const [state, body] = [el("span"), el("div")];
  const status = el("p.answer", { role: "status" });
  const cancel = el("button.button.danger.absent", { onclick: send }, "Cancel request");
  const open = el("a.button.plain.absent", {}, "Open in inbox");
  const controls = el("div.part", { hidden: true }, el("div.buttons", {}, open, cancel), status);
  let busy = false;

  async function send() {
    if (busy) return;
    busy = true;
    await command({ type: "cancel", request_id: id, requester_id: principal }, status);
    busy = false;
    session.refresh();
  }

  return {
    node: el(
      "article.card",
      {},
      el("a.back", { href: "#requests" }, "← Requests"),
      el(
        "header",
        {},
        el("div.title", {}, el("h2.mono", {}, reveal(id)), state),
        el("p.sub", {}, "From ", el("b", {}, reveal(principal))),
      ),
      controls,
      body,
    ),
    async refresh() {
      const trail = await find("request", { principal, id });
      if (trail?.may_cancel || trail?.approval_id) controls.hidden = false;
      cancel.classList.toggle("absent", !trail?.may_cancel);
      open.classList.toggle("absent", !trail?.approval_id);
      if (trail?.approval_id) open.href = address("inbox", { id: trail.approval_id });
      redraw(state, trail?.status, (code) => code && badge(code));
      redraw(body, trail, story);
    },
  };
}

function story(trail) {
  if (!trail)
    return empty(
      "Nothing yet",
      "It has not arrived, is older than the console remembers, or is not yours to see.",
    );
  const { usage } = trail;
  return [
    trail.reply && part("Reply", el("blockquote", {}, prose(trail.reply))),
    trail.reason &&
      part(
        "Reason",
        el(
          "p.why",
          {},
          el("span", {}, prose(trail.reason.message)),
          el("code", {}, trail.reason.code),
        ),
      ),
    part(
      "Timeline",
      !trail.whole &&
        el(
          "p.hint",
          {},
          "Some steps are not held here. The command tidegate audit show has them all.",
        ),
      el(
        "ol.steps",
        {},
        trail.steps.map((step) =>
          el(
            `li.${tone(step.mark)}`,
            {},
            el("span.stage", {}, words(step.kind)),
            el("span.offset", { title: clock(step.at) }, `+${span(step.after)}`),
            el("p", {}, prose(step.sentence)),
          ),
        ),
      ),
    ),
    trail.calls.map((call) =>
      part(
        ["Call ", call.verdict && badge(call.verdict), " ", call.outcome && badge(call.outcome)],
        callBox(call.tool, call.arguments),
        call.output &&
          el("details.fine", {}, el("summary", {}, "Output"), el("pre", {}, reveal(call.output))),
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
