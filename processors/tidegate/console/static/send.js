// The demo's box for sending a request.

import { post } from "./api.js";
import { operationFields, ways } from "./decide.js";
import { address, el, field, reveal } from "./dom.js";

export function sendPage(session) {
  const text = el("textarea", { rows: 4, placeholder: "Where is order 1842?" });
  const operation = operationFields(session.tools);
  const content = ways("What to send", [
    { label: "A message", node: field("Text", text), read: () => ({ text: text.value }) },
    { label: "An operation", node: operation.node, read: () => ({ operation: operation.read() }) },
  ]);
  const status = el("p.answer", { role: "status" });
  let busy = false;

  async function send(event) {
    event.preventDefault();
    if (busy) return;
    busy = true;
    try {
      const { request_id } = await post("requests", content.read());
      location.hash = address("requests", { principal: session.who.id, id: request_id });
    } catch (error) {
      status.className = "answer bad";
      status.textContent = error.message;
    }
    busy = false;
  }

  return {
    node: el(
      "div.page.narrow",
      {},
      el("h1", {}, "Send a request"),
      el(
        "p.sub",
        {},
        "It goes to the requests topic as ",
        el("b", {}, reveal(session.who.id)),
        ", and its timeline opens.",
      ),
      el(
        "form.panel",
        { onsubmit: send },
        content.node,
        el("div.buttons", {}, el("button.button.primary", {}, "Send request")),
        status,
      ),
    ),
  };
}
