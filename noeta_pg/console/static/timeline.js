// A task's life as a bar: working against waiting.

import { legend } from "./charts.js";
import { h } from "./dom.js";
import { clock, duration } from "./format.js";

const MOST_SHOWN = 80;

/** `turns` are the events at which the task changed state. A claim counts as working from its first event. */
function spansOf({ task, turns, now }) {
  const spans = [];
  let endedAt = null;

  function begin(state, label, at) {
    const last = spans.at(-1);
    if (last?.state === state && state === "running") return;
    if (last) last.to = Date.parse(at);
    spans.push({ state, label, from: Date.parse(at), at });
  }

  for (const { type, at, previous_at, waits_on } of turns) {
    if (type === "StepAttemptAbandoned" && previous_at) begin("failed", "its worker was lost", previous_at);
    if (type === "TaskRetried" && endedAt) begin("stopped", "ended, until it was retried", endedAt);
    if (type === "TaskEnded") endedAt = at;
    if (["TaskCreated", "TaskRetried", "TaskForked"].includes(type)) begin("ready", "queued", at);
    else begin("running", "working", at);
    if (waits_on?.[0] === "stopped") begin("stopped", "stopped", at);
    else if (waits_on) begin("waiting", `waiting for ${[...new Set(waits_on)].join(" or ")}`, at);
  }
  spans.at(-1).to = Date.parse(task.ended_at ?? now);
  return spans.map((span) => ({ ...span, ms: span.to - span.from }));
}

export function timeline(seen) {
  const spans = spansOf(seen);
  const shown = spans.slice(-MOST_SHOWN);
  const labels = { running: "working", waiting: "waiting", ready: "queued", stopped: "stopped", failed: "worker lost" };
  const totals = Object.entries(labels).flatMap(([state, label]) => {
    const own = spans.filter((span) => span.state === state);
    return own.length ? [[state, `${label} ${duration(own.reduce((sum, { ms }) => sum + ms, 0))}`]] : [];
  });
  const part = ({ state, label, ms }) =>
    h(
      "i",
      { "data-state": state, title: `${label}, ${duration(ms)}`, style: { flexGrow: Math.max(ms, 1) } },
      h("small", label),
    );
  return [
    h("header", h("h2", seen.turns[0].type === "TaskCreated" ? "Timeline" : "Timeline, of late"), legend(...totals)),
    h("div.timeline", { role: "img", "aria-label": totals.map(([, total]) => total).join(", ") }, shown.map(part)),
    h(
      "div.axis.muted",
      h("small", clock(shown[0].at)),
      h("small", seen.task.ended_at ? clock(seen.task.ended_at) : "now"),
    ),
  ];
}
