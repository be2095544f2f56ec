// Queue depth and throughput.

import { href } from "./address.js";
import { h } from "./dom.js";
import { brief } from "./format.js";
import { aside, counted } from "./listing.js";
import { fold } from "./memory.js";

const FIRST_QUEUES = 3;
/** From the bottom of a column up. Failures stand on the axis, where their heights can be compared. */
const OUTCOMES = ["failed", "cancelled", "completed"];

export function charts() {
  const figures = aside("ui/charts", 1000);
  const card = (draw) =>
    h("section.card", figures.reply ? draw(figures.reply) : h("p.muted", figures.problem ?? "Loading…"));
  return { refresh: figures.refresh, view: () => h("div.charts", card(depth), card(rate)) };
}

function legend(...entries) {
  return h(
    "p.legend.muted",
    entries.map(([state, label]) => h("span", h("i", { "data-state": state }), label ?? state)),
  );
}

function sum(rows, key) {
  return rows.reduce((total, row) => total + row[key], 0);
}

/** The last row may have no name, and stand for all the queues that are too many to name. */
function depth({ queues }) {
  const deepest = Math.max(1, ...queues.map(({ ready, running }) => ready + running));
  const part = (state, count) =>
    count > 0 && h("i", { "data-state": state, style: { width: `${(100 * count) / deepest}%` } });
  const counts = (rows) =>
    ["ready", "running", "waiting"].map((state) => `${sum(rows, state).toLocaleString()} ${state}`).join(" · ");
  const failed = (rows) => sum(rows, "failed") > 0 && `${sum(rows, "failed").toLocaleString()} failed`;
  const line = (row) =>
    h(
      "div.queue",
      { key: row.queue ?? "" },
      row.queue === null
        ? h("span", `${counted(row.queues, "other queue")}, together`)
        : h("a", { href: href("tasks", { queue: row.queue }) }, brief(row.queue, 30)),
      h(
        "small.muted",
        counts([row]),
        failed([row]) && [" · ", h("a.problem", { href: href("failures", { queue: row.queue }) }, failed([row]))],
      ),
      h("div.bar", part("ready", row.ready), part("running", row.running)),
    );
  const rest = queues.slice(FIRST_QUEUES);
  const summary = [
    `${counted(sum(rest, "queues"), "more queue")}: ${counts(rest)}`,
    failed(rest) && [" · ", h("span.problem", failed(rest))],
  ];
  return [
    h("header", h("h2", "Queue depth"), legend(["ready"], ["running"])),
    queues.length ? queues.slice(0, FIRST_QUEUES).map(line) : h("p.muted", "No queue has a task."),
    rest.length > 0 && fold("details.queues", "queues", h("small.muted", summary), () => h("div", rest.map(line))),
  ];
}

function rate({ minutes }) {
  const ended = (minute) => OUTCOMES.reduce((total, outcome) => total + minute[outcome], 0);
  const most = Math.max(1, ...minutes.flatMap((minute) => [minute.started, ended(minute)]));
  const words = (rows, key) => `${sum(rows, key).toLocaleString()} ${key}`;
  const allWords = (rows) => ["started", ...OUTCOMES].map((key) => words(rows, key)).join(", ");
  const bar = (state, count) =>
    count > 0 && h("i", { "data-state": state, style: { height: `${(100 * count) / most}%` } });
  const pair = (minute) => {
    const time = new Date(minute.minute).toLocaleTimeString([], { timeStyle: "short" });
    const endings = OUTCOMES.map((outcome) => bar(outcome, minute[outcome]));
    return h(
      "span",
      { title: `${time}: ${allWords([minute])}`, class: minute.failed > 0 && "failing" },
      h("div", bar("ready", minute.started)),
      h("div", endings),
    );
  };
  const entries = OUTCOMES.toReversed().map((outcome) => [outcome, words(minutes, outcome)]);
  return [
    h("header", h("h2", "Tasks a minute"), legend(["ready", words(minutes, "started")], ...entries)),
    h(
      "div.columns",
      { role: "img", "aria-label": `The last hour: ${allWords(minutes)}. At most ${most} a minute.` },
      h("small.muted", most.toLocaleString()),
      minutes.map(pair),
    ),
    h(
      "div.axis.muted",
      h("small", "an hour ago"),
      sum(minutes, "failed") > 0 && h("small", "× marks a minute with failures"),
      h("small", "now"),
    ),
  ];
}
