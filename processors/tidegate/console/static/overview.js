// Routes, cost, latency and denials of the requests that this person may see.

import { get } from "./api.js";
import { el, empty, redraw, span, words } from "./dom.js";
import { bars, columns, dollars, legend } from "./plots.js";
import { count, percent } from "./wording.js";

const none = (text) => el("p.none", {}, text);

function tiles(data) {
  const tile = (name, value, hint) =>
    el("div.tile", {}, el("dt", {}, name), el("dd", {}, el("b", {}, value), el("span", {}, hint)));
  return [
    tile("Requests", count(data.requests), `${count(data.open)} still open`),
    tile(
      "No chat model",
      data.finished ? percent(data.without_chat / data.finished) : "–",
      "of finished requests",
    ),
    tile(
      "Model cost",
      dollars(Number(data.cost_usd)),
      data.unpriced ? `and ${count(data.unpriced)} with no known price` : "of finished requests",
    ),
    tile(
      "Median latency",
      data.latency ? span(data.latency.p50) : "–",
      data.latency ? `95% within ${span(data.latency.p95)}` : "nothing measured",
    ),
  ];
}

function overTime(data, parts) {
  const style = data.step_seconds >= 3600 ? { month: "short", day: "numeric" } : {};
  return data.columns.map((column) => ({
    label: new Date(column.at * 1000).toLocaleString([], {
      ...style,
      hourCycle: "h23",
      hour: "2-digit",
      minute: "2-digit",
      second: data.step_seconds < 60 ? "2-digit" : undefined,
    }),
    parts: parts(column),
  }));
}

const PLOTS = {
  Routes: (data, width) => [
    el("p.hint", {}, `Requests per ${span(data.step_seconds)}, by the first route taken`),
    columns(
      overTime(data, (column) =>
        data.routes.map(({ route }) => ({ name: route, value: column.routes[route] ?? 0 })),
      ),
      { width, title: "Requests", format: count, least: 2 },
    ),
    legend(
      data.routes.map(({ route, requests }) => ({
        name: route,
        label: `${words(route)} ${count(requests)}`,
      })),
    ),
  ],
  Cost(data, width) {
    // Local models cost nothing, and then the calls are what there is to watch.
    const paid = Number(data.cost_usd) > 0;
    const value = (column) => (paid ? column.cost_usd : column.chat_calls);
    return [
      el(
        "p.hint",
        {},
        paid
          ? `Model spend per ${span(data.step_seconds)}`
          : `No priced spend. Chat calls per ${span(data.step_seconds)}`,
      ),
      columns(
        overTime(data, (column) => [{ name: "spend", value: value(column) }]),
        {
          width,
          title: paid ? "Spend" : "Chat calls",
          format: paid ? dollars : count,
          least: paid ? 0.0002 : 2,
        },
      ),
    ];
  },
  Latency(data, width) {
    const rows = data.routes
      .filter(({ latency }) => latency)
      .map(({ route, latency: { p50, p95 } }) => ({
        label: words(route),
        name: route,
        value: p50,
        behind: p95,
        text: `${span(p50)} · ${span(p95)}`,
      }));
    return [
      el("p.hint", {}, "Median and 95th percentile, where no person was waited for"),
      rows.length ? bars(rows, { width, title: "Latency" }) : none("Nothing measured yet."),
    ];
  },
};

const ruleBars = (counts, name, width, title) =>
  bars(
    counts.map(([label, value]) => ({ label, name, value, text: count(value) })),
    { width, title },
  );

const STAFF_PLOTS = {
  Denials: (data, width) => [
    el("p.hint", {}, `${count(data.denied)} denied, by rule or reason`),
    data.denials.length
      ? ruleBars(data.denials, "refuse", width, "Denials")
      : none("No call has been denied."),
  ],
  "Rules on trial": (data, width) => [
    el("p.hint", {}, "Calls that each @observe rule would have stopped"),
    data.observed.length
      ? ruleBars(data.observed, "review", width, "Would have stopped")
      : none("No rule on trial has matched a call."),
  ],
  "Wrong routes": ({ wrong_routes: rate }) => [
    el("p.hint", {}, "Automatic routes that a spot check found wrong"),
    rate
      ? [
          el("p.figure", {}, percent(rate.value)),
          el(
            "p.sub",
            {},
            `${count(rate.count)} of ${count(rate.total)} checked. With 95% confidence, the true rate is between ${percent(rate.low)} and ${percent(rate.high)}.`,
          ),
        ]
      : none("No spot check has been answered."),
  ],
};

export function overviewPage(session) {
  const figures = el("dl.tiles");
  const waiting = empty("Loading…", "The console is still reading recent history.");
  const offered = { ...PLOTS, ...(session.is_staff && STAFF_PLOTS) };
  const plots = Object.entries(offered).map(([title, draw]) => ({
    title,
    draw,
    node: el("div.plot"),
  }));
  const body = el(
    "div",
    { hidden: true },
    figures,
    el(
      "div.plots",
      {},
      plots.map(({ title, node }) => el("section.panel", {}, el("h2", {}, title), node)),
    ),
  );
  return {
    node: el(
      "div.page",
      {},
      el("h1", {}, "Overview"),
      el(
        "p.sub",
        {},
        `Requests that you may see: all that are open, and up to ${count(session.max_requests)} from the last ${span(session.window_seconds)}.`,
      ),
      waiting,
      body,
    ),
    async refresh({ loading }) {
      // Half of history would give figures that look right and are not.
      const data = !loading && (await get("overview"));
      [waiting.hidden, body.hidden] = [!loading, loading];
      if (loading) return;
      redraw(figures, data, tiles);
      for (const { draw, node } of plots) {
        const width = Math.max(node.clientWidth, 200);
        redraw(node, [data, width], () => draw(data, width));
      }
    },
  };
}
