// Reasons, decisions and figures, as a person would say them.

const MESSAGES = {
  more_approvals: "It needs another person's approval before it runs.",
  already_approved: "You have approved this already. It needs someone else.",
  already_decided: "Someone has decided this already.",
  facts_changed: "The facts have changed since this was held, so it needs a fresh approval.",
  facts_unavailable: "The facts that policy needs could not be read. Try again in a moment.",
  in_progress: "An earlier step is still running. Wait for it to end.",
};

export function plainly(reason) {
  if (!reason) return "";
  if (Object.hasOwn(MESSAGES, reason.code)) return MESSAGES[reason.code];
  if (reason.code !== "invalid_arguments") return reason.message;
  // The validator speaks of schemas and patterns.
  return `${reason.message}.`
    .replace(/ does not match ".*/s, " is not in the form that this tool takes.")
    .replace(/ is not of type "integer"/, " is not a whole number")
    .replace(/ is not of type "string"/, " must be text, in double quotes")
    .replace(/^arguments: (".*") is a required property/s, "$1 is missing")
    .replace(/\.\.$/, ".");
}

const DECISIONS = {
  reply: "Answered",
  lookup: "Sent to a lookup",
  draft: "Sent to the chat model",
  operation: "Ran a tool",
  succeeded: "Marked as succeeded",
  failed: "Marked as failed",
};
const CHECKS = { resolved: "Right route", rejected: "Wrong route" };

export function decision({ state, decision, amended, spot_check }) {
  if (spot_check && CHECKS[state]) return CHECKS[state];
  if (amended) return "Changed";
  if (state === "resolved") return DECISIONS[decision] ?? "Resolved";
  return state[0].toUpperCase() + state.slice(1);
}

export const count = (n) => n.toLocaleString("en");

// Only all is 100%, and only none is 0%.
export function percent(share) {
  const tenths = Math.round(share * 1000);
  if (tenths === 1000 && share < 1) return ">99.9%";
  if (tenths === 0 && share > 0) return "<0.1%";
  return `${tenths / 10}%`;
}
