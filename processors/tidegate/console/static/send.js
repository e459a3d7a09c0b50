// The demo's box for sending a request.

import { address, el, field, fill, reveal } from "./dom.js";
import { operationFields, ways } from "./fields.js";
import { Refused } from "./http.js";
import { forget, kept, keysUnder } from "./memory.js";
import { discard, sent, statusLine } from "./outbox.js";

function requestFields(tools) {
  const text = kept(el("textarea", { rows: 4, placeholder: "Where is order 1842?" }), "send text");
  const operation = operationFields(tools, "send");
  const message = () => {
    if (!text.value.trim()) throw new Refused(400, "Write a message first.");
    return { text: text.value };
  };
  return ways("What to send", "send", [
    { label: "A message", node: field("Text", text), read: message },
    { label: "An operation", node: operation.node, read: () => ({ operation: operation.read() }) },
  ]);
}

export function sendPage(session) {
  let content = requestFields(session.tools);
  const [fields, line] = [el("div", {}, content.node), el("p.answer", { role: "status" })];
  const status = statusLine(line, "request");

  async function send(event) {
    event.preventDefault();
    if (sent("request")?.state === "sending") return;
    const entry = await status.send("requests", content.read, { noun: "request" });
    if (entry?.state === "queued" && line.isConnected)
      location.hash = address("requests", { principal: session.who.id, id: entry.id });
  }

  function clear() {
    keysUnder("send ").forEach(forget);
    discard("request");
    content = requestFields(session.tools);
    fill(fields, content.node);
    status.show();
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
        fields,
        el(
          "div.buttons",
          {},
          el("button.button.primary", {}, "Send request"),
          el("button.button.plain", { type: "button", onclick: clear }, "New request"),
        ),
        line,
        el("p.hint", {}, "Sending the same form again runs nothing twice."),
      ),
    ),
    refresh: status.show,
  };
}
