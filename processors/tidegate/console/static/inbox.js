// What waits for a person.

import { find, get } from "./api.js";
import { approvalCard, cameOf, decisionBadge, kindOf } from "./card.js";
import { badge, el, empty, prose, redraw, reveal, when } from "./dom.js";
import { listFilters, pager } from "./filters.js";
import { liveList, split } from "./list.js";
import { count, plainly } from "./wording.js";

const SHELVES = { mine: "Mine to decide", waiting: "Waiting", decided: "Decided" };
const KINDS = {
  "": "All kinds",
  tool_call: "Held calls",
  review: "Reviews",
  unknown_outcome: "Unknown outcomes",
  spot_check: "Spot checks",
};

function row(item) {
  const waits = item.state === "pending";
  const outcome = cameOf(item);
  const marks = waits
    ? [
        badge(kindOf(item)),
        item.urgent && el("span.badge.bad", {}, "Urgent"),
        item.votes > 0 && el("span.badge.plain", {}, `${item.votes} approved`),
      ]
    : [decisionBadge(item), outcome && badge(outcome.status)];
  const small = waits
    ? [item.principal_id, plainly(item.reason)]
    : [item.decided_by ? `By ${item.decided_by}` : item.principal_id, plainly(outcome?.reason)];
  return [
    el("span.top", {}, marks, el("span.aside", {}, when(item.at))),
    el(item.tool ? "span.line.mono" : "span.line", {}, prose(item.summary)),
    el("span.line.small", {}, reveal(small.filter(Boolean).join(" · "))),
    item.note && el("span.line.small", {}, "Note: ", prose(item.note)),
  ];
}

export function inboxPage(session) {
  let [chosen, card, deciding] = [undefined, null, null];
  const shelf = session.is_staff ? "mine" : "waiting";
  const filters = listFilters("inbox", { shelf, kind: "" }, () => {
    back.href = filters.href();
    session.refresh();
  });
  const back = el("a.back", {}, "← Inbox");
  const list = liveList({
    label: "Inbox",
    draw: row,
    key: (item) => item.approval_id,
    href: (item) => filters.href({ id: item.approval_id }),
  });
  const [pages, foot] = [pager(filters), el("p.foot")];
  const halves = split([
    el(
      "div.head",
      {},
      el("h1", {}, "Inbox"),
      filters.tabs("shelf", SHELVES),
      filters.search("Search the inbox", "Order, text, person…"),
      filters.select("kind", "Kind", KINDS),
    ),
    list.node,
    foot,
    pages.node,
  ]);

  const footnote = ([others, missesSome]) => [
    others > 0 &&
      el(
        "button.text",
        { onclick: () => filters.set("shelf", "waiting") },
        `${count(others)} more ${others === 1 ? "waits" : "wait"} for other people`,
      ),
    missesSome && " More is waiting than this console can hold. Raise console.max_megabytes.",
  ];

  return {
    node: halves.node,
    go(query) {
      const id = query.get("id");
      filters.load(query, id ? { id } : {});
      back.href = filters.href();
      if (id === chosen) return;
      [chosen, deciding] = [id, null];
      card = id && approvalCard(session, back, () => (deciding = { next: list.neighbour(id) }));
      const hint = "You will see what it is about, why it was held and when it expires.";
      halves.open(card ? card.node : empty("Choose an item", hint), Boolean(card));
      list.choose(id);
    },
    async refresh() {
      const [asked, shown] = [filters.values(), card];
      // The item comes first, so that the list is at least as new as the card.
      const item = card && (await find("approval", { id: chosen }));
      shown?.show(item);
      const inbox = await get("inbox", asked);
      if (asked !== filters.values()) return;
      const voted = item?.approved_by.includes(session.who.id);
      const done = deciding && shown === card && (item?.state !== "pending" || voted);
      const nothing =
        asked.q || asked.kind
          ? ["Nothing matches", "Try other words, another kind or another tab."]
          : ["All clear", "There is nothing here for you."];
      list.show(inbox.items, { asked, nothing, now: done });
      if (done) {
        if (document.activeElement.closest(".decide .buttons")) list.focus(deciding.next);
        deciding = null;
      }
      pages.show(inbox);
      redraw(foot, [inbox.for_others, inbox.misses_some], footnote);
    },
  };
}
