// Routes, cost, latency and denials of the requests that this person may see.

import { get } from "./api.js";
import { el, redraw, span, words } from "./dom.js";
import { bars, columns, dollars, legend } from "./plots.js";

const count = (n) => n.toLocaleString("en");
const none = (text) => el("p.none", {}, text);

function tiles(data) {
  const tile = (name, value, hint) =>
    el("div.tile", {}, el("dt", {}, name), el("dd", {}, el("b", {}, value), el("span", {}, hint)));
  return [
    tile("Requests", count(data.requests), `${count(data.requests - data.finished)} still open`),
    tile(
      "No chat model",
      data.finished ? `${Math.round((100 * data.without_chat) / data.finished)}%` : "–",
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
  Denials(data, width) {
    const rows = data.denials.map(([label, value]) => ({
      label,
      name: "refuse",
      value,
      text: count(value),
    }));
    return [
      el("p.hint", {}, `${count(data.denied)} denied, by rule or reason`),
      rows.length ? bars(rows, { width, title: "Denials" }) : none("No call has been denied."),
    ];
  },
};

export function overviewPage(session) {
  const figures = el("dl.tiles");
  const plots = Object.entries(PLOTS).map(([title, draw]) => ({
    title,
    draw,
    node: el("div.plot"),
  }));
  return {
    node: el(
      "div.page",
      {},
      el("h1", {}, "Overview"),
      el(
        "p.sub",
        {},
        `Requests that you may see from the last ${span(session.window_seconds)}, among the latest ${count(session.max_requests)}.`,
      ),
      figures,
      el(
        "div.plots",
        {},
        plots.map(({ title, node }) => el("section.panel", {}, el("h2", {}, title), node)),
      ),
    ),
    async refresh() {
      const data = await get("overview");
      redraw(figures, data, tiles);
      for (const { draw, node } of plots) {
        const width = Math.max(node.clientWidth, 200);
        redraw(node, [data, width], () => draw(data, width));
      }
    },
  };
}
