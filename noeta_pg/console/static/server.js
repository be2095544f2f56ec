// Talks to the server. Addresses are relative, so that the console works wherever it is mounted.

const UNREACHABLE = "The console's server cannot be reached.";
const PATIENCE_MS = 60_000;

/** `status` is 0 if there was no reply. `ours` is false if a proxy or a host application replied in our place. */
export class Refusal extends Error {
  constructor(status, message, ours = false) {
    super(message);
    this.status = status;
    this.ours = ours;
  }

  /** The server or the database is away, and may come back. */
  get isOutage() {
    return this.status === 0 || this.status >= 502;
  }
}

function unreachable(error) {
  throw new Refusal(0, error.name === "TimeoutError" ? "The database has not answered for a minute." : UNREACHABLE);
}

function stored(name) {
  const key = `noeta ${name} ${location.pathname}`;
  return { key, get: () => localStorage.getItem(key) ?? "", set: (value) => localStorage.setItem(key, value) };
}

export const token = stored("token");
export const name = stored("name");
export const session = {};
/** What is wrong with the way to the database, if anything, and when something last was. */
export const link = { trouble: "", lostAt: 0 };

export async function request(path, parameters, options = {}, secret = token.get()) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value != null && value !== ""));
  const bearer = secret.replace(/[^!-~]/g, "?"); // A header holds only ASCII, and so does the right token.
  const headers = { ...options.headers, ...(bearer && { Authorization: `Bearer ${bearer}` }) };
  const settings = { signal: AbortSignal.timeout(PATIENCE_MS), redirect: "manual", ...options, headers };
  const response = await fetch(query.size ? `${path}?${query}` : path, settings).catch(unreachable);
  if (response.ok) return response;
  const { error } = (await response.json().catch(() => null)) ?? {};
  if (/^(http_\d{3}|[0-9A-Z]{5})$/.test(error?.code)) throw new Refusal(response.status, error.message, true);
  if (response.type === "opaqueredirect" || response.status === 401) {
    throw new Refusal(401, "You are no longer signed in. Reload the page to sign in again.");
  }
  throw new Refusal(response.status, `The server replied with ${response.status}.`);
}

/** JSON.parse, but a number too long for JavaScript keeps its digits: it may be the amount to approve. */
export function parse(json) {
  return JSON.parse(json, (_, value, context) =>
    typeof value === "number" && context?.source.length > 15 ? JSON.rawJSON(context.source) : value,
  );
}

export async function get(path, parameters = {}, secret = undefined) {
  return parse(await (await request(path, parameters, {}, secret)).text().catch(unreachable));
}

export function visitorOf({ user, tenant }) {
  return JSON.stringify([user, tenant]);
}

/** Another tab may have signed someone else in to the host application, or chosen another tenant. */
export async function checkVisitor() {
  if (!session.names_user && session.tenant === null) return;
  if (visitorOf(await get("ui/session")) === visitorOf(session)) return;
  throw new Refusal(401, "The user or the tenant has changed since this page was opened. Reload the page to go on.");
}

export function taskPath(id, part) {
  // Even if they are escaped, a browser takes these as steps in the path, which would then lead to another task.
  if (id === "." || id === "..") throw new Refusal(400, `A browser cannot reach the id “${id}”. Use the command line.`);
  return ["api/tasks", encodeURIComponent(id), part].filter(Boolean).join("/");
}

/** Pages use `write`, which signs. */
export async function send(method, path, body, key) {
  const headers = { "Content-Type": "application/json", ...(key && { "Idempotency-Key": key }) };
  const response = await request(path, {}, { method, headers, body: JSON.stringify(body) });
  return parse((await response.text().catch(unreachable)) || "null");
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
      if (silence.signal.aborted) continue; // The page's own reads find out what is wrong.
      lost(error instanceof Refusal ? error : new Refusal(0, UNREACHABLE));
      await new Promise((resolve) => setTimeout(resolve, 1000));
    }
  }
}
