// What this person has sent, and how far it has got: sending, unconfirmed, queued or answered.
//
// A form keeps its id for as long as its content is the same, so to send it again does nothing
// twice. Each is kept under the name of its form, which can then show it after any absence.

import { call, find } from "./api.js";
import { toJson } from "./http.js";
import { forget, keysUnder, recall, remember } from "./memory.js";
import { plainly } from "./wording.js";

const PATIENCE_MS = 6000;
const PAUSE_MS = 400;
const ANSWERS_KEPT_MS = 3600 * 1000;
const watched = new Set();
let session;

export const sent = (form) => recall(`sent ${form}`);
export const discard = (form) => forget(`sent ${form}`);
export const isUnderWay = (entry) => ["sending", "queued"].includes(entry?.state);
export const isLate = (entry) => entry?.state === "queued" && Date.now() - entry.at > PATIENCE_MS;
export const anyLate = () => keysUnder("sent ").map(recall).some(isLate);

// A command that has had its answer is over, and the same words again are a new one.
const isOver = (entry) => entry.topic === "commands" && entry.state === "answered";

// Takes up what an earlier page load left unanswered.
export function openOutbox(current) {
  session = current;
  watched.clear();
  for (const key of current ? keysUnder("sent ") : []) {
    const entry = recall(key);
    if (entry.state === "sending") remember(key, { ...entry, state: "unconfirmed" });
    if (entry.state !== "answered") watch(key, entry);
  }
}

// `about` goes into the entry. Throws if the server turns it away, and then nothing was sent.
export async function send(form, topic, fields, about) {
  const [key, content, sender] = [`sent ${form}`, toJson(fields), session];
  keysUnder("sent ")
    .filter((each) => isOver(recall(each)) && Date.now() - recall(each).at > ANSWERS_KEPT_MS)
    .forEach(forget);
  const earlier = recall(key);
  const again = earlier?.content === content && !isOver(earlier);
  const id = again ? earlier.id : newId();
  const entry = { ...about, topic, id, content, at: Date.now(), state: "sending" };
  remember(key, entry);
  const name = topic === "commands" ? "command_id" : "request_id";
  try {
    await call(`v1/${topic}?wait=0`, toJson({ ...fields, [name]: id }));
    entry.state = "queued";
  } catch (error) {
    if (error.status >= 400 && error.status < 500) {
      if (session === sender) earlier ? remember(key, earlier) : forget(key);
      throw error;
    }
    entry.state = "unconfirmed";
  }
  if (session === sender && recall(key)?.state !== "answered") {
    remember(key, { ...entry, at: Date.now() });
    watch(key, entry);
  }
  return entry;
}

const newId = () =>
  `console-${[...crypto.getRandomValues(new Uint8Array(8))].map((byte) => byte.toString(16).padStart(2, "0")).join("")}`;

async function answerTo({ topic, id }, who) {
  if (topic === "requests") return (await find("request", { principal: who.id, id })) && {};
  const { accepted, reason } = await call(`v1/commands/${id}?wait=1`);
  return { accepted, reason };
}

async function watch(key, entry) {
  if (watched.has(entry.id)) return;
  watched.add(entry.id);
  const watcher = session;
  const isCurrent = () => session === watcher && recall(key)?.id === entry.id;
  while (isCurrent()) {
    const answer = await answerTo(entry, watcher.who).catch(() => null);
    if (answer && isCurrent()) {
      remember(key, { ...recall(key), ...answer, state: "answered" });
      watcher.refresh();
      break;
    }
    await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
  }
  if (session === watcher) watched.delete(entry.id);
}

// A tone and a sentence. An accepted command is never green: what came of it is still to be seen.
export function standing(entry) {
  if (!entry) return ["plain", ""];
  const { state, noun, accepted, reason } = entry;
  if (state === "sending") return ["plain", "Sending…"];
  if (state === "unconfirmed")
    return ["odd", "It may not have been sent. Send it again: it will not be done twice."];
  if (state === "queued") {
    const late = isLate(entry) ? " Queued; the workers are not answering." : "";
    return [late ? "wait" : "plain", `Your ${noun} is waiting.${late}`];
  }
  if (accepted === false) return ["bad", `Your ${noun} was refused. ${plainly(reason)}`];
  return ["plain", `Your ${noun} is recorded. ${plainly(reason)}`.trim()];
}

export function say(node, [tone, text]) {
  node.className = `answer ${tone}`;
  if (node.textContent !== text) node.textContent = text;
}

// The line under a form: why it could not be sent, or else how what was sent stands.
export function statusLine(node, form) {
  let complaint;
  const show = () => say(node, complaint ? ["bad", `Not sent. ${complaint}`] : standing(sent(form)));
  return {
    show,
    // `read` gives the fields, or throws. Gives the entry, unless nothing was sent.
    async send(topic, read, about) {
      complaint = null;
      try {
        const sending = send(form, topic, read(), about);
        show();
        return await sending;
      } catch (error) {
        complaint = error.message;
      } finally {
        show();
        node.scrollIntoView({ block: "nearest" });
      }
    },
  };
}
