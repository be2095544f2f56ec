// How values read.

import { href } from "./address.js";
import { h } from "./dom.js";

const UNITS = Object.entries({ d: 86400e3, h: 3600e3, min: 60e3, s: 1e3, ms: 1 });
const MOST_CHARACTERS = 20_000;

export function duration(ms) {
  const [unit, size] = UNITS.find(([, size]) => ms >= size) ?? UNITS.at(-1);
  const amount = Math.max(ms, 0) / size;
  return `${amount < 10 && size > 1 ? +amount.toFixed(1) : Math.round(amount)} ${unit}`;
}

function relative(moment) {
  const ms = Date.parse(moment) - Date.now();
  if (Number.isNaN(ms)) return moment; // Postgres has times that JavaScript lacks, such as infinity.
  if (Math.abs(ms) < 5000) return "just now";
  const [unit, size] = UNITS.find(([, size]) => Math.abs(ms) >= size);
  const amount = `${Math.round(Math.abs(ms) / size)} ${unit}`;
  return ms < 0 ? `${amount} ago` : `in ${amount}`;
}

export function when(moment) {
  return h("time", { datetime: moment, title: new Date(moment).toLocaleString() }, relative(moment));
}

export function clock(moment) {
  const date = new Date(moment);
  return h("time", { datetime: moment, title: date.toLocaleString() }, date.toLocaleTimeString([], { hour12: false }));
}

/** A text, or any other value as JSON. Characters that reorder text are spelled out: they could disguise a command. */
export function text(value, indent = 2) {
  const written = typeof value === "string" ? value : (JSON.stringify(value, null, indent) ?? "");
  return written.replace(/[\u202a-\u202e\u2066-\u2069]/g, (found) => `\\u${found.charCodeAt(0).toString(16)}`);
}

export function brief(value, most = 160) {
  const line = text(typeof value === "string" ? value.slice(0, most + 1) : value, 0);
  return line.length > most ? `${line.slice(0, most)}…` : line;
}

/** The long texts that have been asked for whole, each by its length and its start. */
const expanded = new Set();
/** The JSON of large values, which is not to be written again at each key that is pressed. */
const long = new WeakMap();

/** An element with a value's text. A browser takes seconds to lay megabytes out, so the rest waits for a click. */
export function prose(tag, value, attributes = {}) {
  const whole = typeof value === "string" ? value : (long.get(value) ?? text(value));
  if (whole.length <= MOST_CHARACTERS) return h(tag, attributes, text(whole));
  if (typeof value === "object") long.set(value, whole);
  const mark = `${whole.length} ${whole.slice(0, 200)}`;
  if (expanded.has(mark)) return h("div", h(tag, attributes, text(whole)));
  const label = `Cut short. Show all ${whole.length.toLocaleString()} characters`;
  const rest = h("button.rest", { type: "button", onclick: () => expanded.add(mark) }, label);
  return h("div", h(tag, attributes, text(whole.slice(0, MOST_CHARACTERS))), rest);
}

/** Any value, in full. JSON is indented, even if it comes as a text, as a tool's result does. */
export function block(value) {
  return prose("pre", typeof value === "string" ? indented(value) : value, { tabindex: 0 });
}

/** Only white space is changed. To parse and write it again would round numbers, and hide a key that is repeated. */
function indented(written) {
  if (written.length > 10 * MOST_CHARACTERS || !/^\s*[[{]/.test(written)) return written;
  try {
    JSON.parse(written);
  } catch {
    return written;
  }
  let depth = 0;
  const line = (step) => {
    depth += step;
    return `\n${"  ".repeat(Math.min(depth, 40))}`;
  };
  return written.replace(/"(?:[^"\\]|\\.)*"|\{\s*\}|\[\s*\]|[{}[\],:]|\s+/g, (token) => {
    if (token === "{" || token === "[") return token + line(1);
    if (token === "}" || token === "]") return line(-1) + token;
    return token === "," ? token + line(0) : token === ":" ? ": " : token.trim();
  });
}

export function empty(title, explanation) {
  return h("div.empty", h("h2", title), explanation && h("p", explanation));
}

/** Label and value pairs, less those with no value. */
export function facts(pairs) {
  const given = pairs.filter(([, value]) => value != null && value !== false);
  return h(
    "dl.facts",
    given.map(([label, value]) => [h("dt", label), h("dd", value)]),
  );
}

export function stateOf(task) {
  return task.stopped ? "stopped" : (task.outcome ?? (task.cancelled ? "cancelling" : task.status));
}

export function badge(state, label = state) {
  return h("span.badge", { "data-state": state }, label);
}

export function nameOf(task) {
  return brief(task.labels.title || task.kind, 120);
}

export function taskHref(id) {
  return href("task", { id });
}

export function senderOf({ item, sender }) {
  if (sender.task_id) return `task ${text(sender.task_id)}`;
  return item.on_behalf_of ? text(item.on_behalf_of) : `database role ${sender.role}`;
}
