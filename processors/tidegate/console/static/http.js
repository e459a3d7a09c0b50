// One call to the server, and JSON that keeps a number as it was typed.

export class Refused extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

// With `body`, which is JSON text, it posts.
export async function exchange(path, { body, headers } = {}) {
  let response;
  try {
    response = await fetch(path, {
      method: body ? "POST" : "GET",
      headers: { ...headers, ...(body && { "Content-Type": "application/json" }) },
      body,
      signal: AbortSignal.timeout(45000),
    });
  } catch {
    throw new Refused(0, "The console cannot be reached.");
  }
  const answer = await response.json().catch(() => null);
  if (response.ok && answer) return answer;
  throw new Refused(response.status, answer?.detail ?? `The console answered ${response.status}.`);
}

// Text that is known to be one JSON value. To parse it here would round a large number.
export class Typed {
  constructor(text, complaint) {
    try {
      JSON.parse(text);
    } catch {
      throw new Refused(400, complaint);
    }
    this.text = text;
  }
}

export function toJson(value) {
  if (value instanceof Typed) return value.text;
  if (typeof value !== "object" || value === null) return JSON.stringify(value);
  const fields = Object.entries(value).filter(([, each]) => each !== undefined);
  return `{${fields.map(([name, each]) => `${JSON.stringify(name)}:${toJson(each)}`).join(",")}}`;
}
