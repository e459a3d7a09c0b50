// The page's only way to the server. Credentials stay in this tab, and are never a cookie.

export class Refused extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

async function call(path, options = {}) {
  const headers = { ...options.headers };
  const { token, principal } = sessionStorage;
  if (token) headers.Authorization = `Bearer ${token}`;
  if (principal) headers["Tidegate-Demo-Principal"] = encodeURIComponent(principal);
  let response;
  try {
    response = await fetch(`api/${path}`, {
      ...options,
      headers,
      signal: AbortSignal.timeout(45000),
    });
  } catch {
    throw new Refused(0, "The console cannot be reached.");
  }
  const body = await response.json().catch(() => null);
  if (response.ok && body) return body;
  throw new Refused(response.status, body?.detail ?? `The console answered ${response.status}.`);
}

export const get = (path, query = {}) => call(`${path}?${new URLSearchParams(query)}`);

// Null for what does not exist, or is not this person's to see.
export const find = (path, query) =>
  get(path, query).catch((error) => (error.status === 404 ? null : Promise.reject(error)));

export const post = (path, body) =>
  call(path, {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
  });

export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

const PATIENCE_MS = 15000;

// Sends a command, and writes the pipeline's own answer into `status`. Gives whether it was taken.
export async function command(body, status) {
  const say = (tone, text) => {
    status.className = `answer ${tone}`;
    status.textContent = text;
  };
  say("plain", "Sending…");
  let sent;
  try {
    sent = await post("commands", body);
  } catch (error) {
    const unsure = error.status === 0 || error.status >= 500;
    say(
      unsure ? "odd" : "bad",
      `${unsure ? "It may not have been sent." : "Not sent."} ${error.message}`,
    );
    return false;
  }
  const began = Date.now();
  while (status.isConnected) {
    const late = Date.now() - began > PATIENCE_MS;
    say(
      "plain",
      late
        ? "Sent, and not answered yet. Are the workers running?"
        : "Sent. Waiting for the answer…",
    );
    await sleep(late ? 2000 : 200);
    const { answer } = await get("answer", sent).catch(() => ({}));
    if (!answer) continue;
    const why = answer.reason ? ` ${answer.reason.message} (${answer.reason.code})` : "";
    say(answer.accepted ? "good" : "bad", `${answer.accepted ? "Accepted." : "Refused."}${why}`);
    return answer.accepted;
  }
  return false;
}
