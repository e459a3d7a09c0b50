// Calls, values and rules, as both a card and a request's page show them.

import { badge, el, hasLookAlikes, hasUnseen, part, prose, reveal } from "./dom.js";
import { plainly } from "./wording.js";

const value = ({ text, string }) => el(string ? "span.string" : "span.literal", {}, reveal(text));

// The server sends each value as text, because JavaScript would round a large number.
// `earlier` has the values that an approver replaced.
export function valueBox(title, values, earlier = []) {
  const texts = values.flatMap(({ name, text }) => [name, text]);
  const row = (each) => {
    const old = earlier.find(({ name }) => name === each.name);
    const was = old && el("span.was", {}, " changed from ", value(old));
    return el("div", {}, el("dt", {}, reveal(each.name)), el("dd", {}, value(each), was));
  };
  return el(
    "div.call",
    {},
    title && el("div.tool", {}, reveal(title)),
    el("dl", {}, values.map(row)),
    texts.some(hasUnseen) && el("p.caution", {}, "Invisible characters are shown by their codes."),
    texts.some(hasLookAlikes) && el("p.caution", {}, "A word mixes alphabets that look alike."),
  );
}

// `unended` is the badge of a call that has neither an outcome nor a reason.
export function callPart(call, { open = false, unended } = {}) {
  const mark = call.outcome ?? (call.verdict === "DENY" ? "denied" : !call.reason && unended);
  return part(
    ["Call ", mark && badge(mark)],
    valueBox(call.tool, call.arguments, call.amended_from),
    call.reason && el("p.hint", {}, prose(plainly(call.reason))),
    call.output &&
      el("details.fine", { open }, el("summary", {}, "Output"), el("pre", {}, reveal(call.output))),
  );
}

const needs = ({ approvals, roles }) =>
  `Needs ${approvals > 1 ? `${approvals} different people` : "one person"} with the role ${roles.join(" or ")}.`;

export const whyHeld = ({ rules, reason }) =>
  rules.length
    ? rules.map((rule) =>
        el(
          "p.why",
          {},
          el("span", {}, prose(rule.message)),
          el("code", { title: "The rule's name" }, rule.id),
          el("span.needs", {}, needs(rule)),
        ),
      )
    : el("p.why", {}, prose(plainly(reason)));
