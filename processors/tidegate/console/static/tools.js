// Pausing and resuming tools.

import { get } from "./api.js";
import { badge, el, fill, redraw, reveal, when } from "./dom.js";
import { isUnderWay, sent, statusLine } from "./outbox.js";

function state(latest) {
  if (!latest) return "No recent pause or resume.";
  const mark = latest.type === "pause" ? badge("paused") : el("span.badge.good", {}, "Resumed");
  return [mark, " by ", reveal(latest.by), ", ", when(latest.at)];
}

// Both buttons are always there: a pause may be older than the history that the console holds.
function toolPanel({ name, description }, session) {
  const form = `tool ${name}`;
  const [news, line] = [el("p.hint"), el("p.answer", { role: "status" })];
  const status = statusLine(line, form);
  const button = (label, type, look) =>
    el(
      `button.button.${look}`,
      {
        async onclick() {
          if (isUnderWay(sent(form))) return;
          await status.send("commands", () => ({ type, tool: name }), { noun: type });
          session.refresh();
        },
      },
      label,
    );
  const buttons = [button("Pause", "pause", "danger"), button("Resume", "resume", "plain")];
  return {
    node: el(
      "section.panel",
      { "aria-label": name },
      el("h2.mono", {}, name),
      el("p.sub", {}, description),
      news,
      el("div.buttons", {}, buttons, line),
    ),
    show({ latest }, loading) {
      redraw(news, [latest, loading], () => (loading ? "Loading…" : state(latest)));
      for (const each of buttons) each.setAttribute("aria-disabled", isUnderWay(sent(form)));
      status.show();
    },
  };
}

export function toolsPage(session) {
  const list = el("div.tools");
  let [panels, names] = [[], ""];
  return {
    node: el(
      "div.page.narrow",
      {},
      el("h1", {}, "Tools"),
      el(
        "p.sub",
        {},
        "A paused tool's calls wait, unsent, for every tenant. A pause from before the console's recent history does not show here: tidegate status lists them all.",
      ),
      list,
    ),
    async refresh({ loading }) {
      const { tools } = await get("tools");
      if (names !== String(tools.map(({ name }) => name))) {
        names = String(tools.map(({ name }) => name));
        panels = tools.map((tool) => toolPanel(tool, session));
        fill(
          list,
          panels.map(({ node }) => node),
        );
      }
      tools.forEach((tool, index) => panels[index].show(tool, loading));
    },
  };
}
