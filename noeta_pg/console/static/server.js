// Talks to the server. Addresses are relative, so that the console works wherever it is mounted.

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

function stored(name) {
  const key = `noeta ${name} ${location.pathname}`;
  return { get: () => localStorage.getItem(key) ?? "", set: (value) => localStorage.setItem(key, value) };
}

export const token = stored("token");
export const name = stored("name");
export const session = {};

async function request(path, parameters, options = {}) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value != null && value !== ""));
  const bearer = token.get().replace(/[^!-~]/g, "?"); // A header holds only ASCII, and so does the right token.
  const headers = { ...options.headers, ...(bearer && { Authorization: `Bearer ${bearer}` }) };
  const response = await fetch(query.size ? `${path}?${query}` : path, { ...options, headers }).catch(() => {
    throw new Refusal(0, "The console's server cannot be reached.");
  });
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  throw new Refusal(response.status, body?.error?.message ?? `The server replied with ${response.status}.`);
}

/** JSON.parse, but a number too long for JavaScript keeps its digits: it may be the amount to approve. */
export function parse(json) {
  return JSON.parse(json, (_, value, context) =>
    typeof value === "number" && context?.source.length > 15 ? JSON.rawJSON(context.source) : value,
  );
}

export async function get(path, parameters = {}) {
  return parse(await (await request(path, parameters)).text());
}

export function taskPath(id, part) {
  return `api/tasks/${encodeURIComponent(id)}/${part}`;
}

export async function send(id, verb, body, key) {
  const headers = { "Content-Type": "application/json", ...(key && { "Idempotency-Key": key }) };
  return (await request(taskPath(id, verb), {}, { method: "POST", headers, body: JSON.stringify(body) })).json();
}

export function newKey() {
  return `console ${crypto.getRandomValues(new Uint32Array(4)).join("-")}`;
}

/** Calls `changed` at each of the server's hints, until `signal` aborts. An EventSource could not send the token. */
export async function follow(taskId, signal, changed, lost) {
  while (!signal.aborted) {
    // Hints come at least every two seconds, so silence is a dead connection.
    const silence = new AbortController();
    let watchdog = setTimeout(() => silence.abort(), 15000);
    try {
      const options = { signal: AbortSignal.any([signal, silence.signal]) };
      const hints = (await request("ui/changes", { task_id: taskId }, options)).body.getReader();
      while (!(await hints.read()).done) {
        clearTimeout(watchdog);
        watchdog = setTimeout(() => silence.abort(), 15000);
        changed();
      }
      throw new Refusal(0, "The console's server has stopped.");
    } catch (error) {
      clearTimeout(watchdog);
      if (signal.aborted) return;
      lost(error instanceof Refusal ? error : new Refusal(0, "The console's server cannot be reached."));
      await new Promise((resolve) => setTimeout(resolve, 1000));
    }
  }
}
