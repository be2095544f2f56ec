// What a task's time went on.

import { h } from "./dom.js";
import { brief, duration, senderOf } from "./format.js";
import { fold } from "./memory.js";

const STATES = {
  running: "working",
  waiting: "waiting",
  ready: "ready, with no worker",
  stopped: "stopped",
  lost: "worker lost",
  ended: "ended",
};

const lasting = (seconds) => duration(seconds * 1000);
const count = (number) => number.toLocaleString();

export function timeline({ timeline, stretch, marks, mark_count }, showEvent, showThrough) {
  if (!timeline) return null;
  const totals = Object.keys(STATES).filter((state) => timeline.totals[state]);
  const total = (state) => `${STATES[state]} ${lasting(timeline.totals[state])}`;
  const toEvent = (seq) => h("button.link", { onclick: () => showEvent(seq) }, `event ${count(seq)}`);
  const line = (text, seq) => h("li", text, " · ", toEvent(seq));
  const long = ({ label, seconds, seq }) => line([h("strong", lasting(seconds)), " ", brief(label)], seq);
  const earlierMarks = mark_count - marks.length;
  return h(
    "section.card.history",
    { "aria-label": "Timeline" },
    h(
      "header",
      h("h2", "Timeline"),
      h(
        "p.totals.muted",
        totals.map((state) => h("span", h("i", { "data-state": state }), total(state))),
      ),
    ),
    h(
      "div.timeline",
      { role: "img", "aria-label": totals.map(total).join(", ") },
      timeline.spans?.map(span) ?? timeline.slices.map(slice),
    ),
    h("div.ends.muted", h("small", moment(timeline.began)), h("small", moment(timeline.ended))),
    timeline.slices &&
      h(
        "p.muted",
        `Its ${count(timeline.count)} spans are too many to draw, so each column is an equal part of the time.`,
      ),
    stretches(stretch, showThrough),
    marks.length > 0 &&
      h(
        "ul",
        earlierMarks > 0 &&
          h("li.muted", `${count(earlierMarks)} earlier retries, rewinds or restarts are in the log.`),
        marks.map((each) => line([mark(each), ", ", moment(each.at)], each.seq)),
      ),
    fold("details", "longest spans", "The longest spans", () => h("ul", timeline.longest.map(long))),
  );
}

function moment(seconds) {
  return new Date(seconds * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "medium", hour12: false });
}

function span({ state, label, seconds }) {
  const attributes = { "data-state": state, title: `${brief(label)}, ${lasting(seconds)}` };
  return h("i", { ...attributes, style: { flexGrow: Math.max(seconds * 1000, 1) } }, h("small", brief(label)));
}

function slice(parts) {
  const states = Object.keys(STATES).filter((state) => parts[state]);
  const title = states.map((state) => `${STATES[state]} ${lasting(parts[state])}`).join(", ");
  const part = (state) => h("i", { "data-state": state, style: { flexGrow: Math.max(parts[state] * 1e6, 1) } });
  return h("div", { title }, states.map(part));
}

function stretches({ first, last, oldest, newest, most }, showThrough) {
  if (first === oldest && last === newest) return null;
  const later = last + most < newest ? last + most : null;
  return h(
    "div.stepper",
    h("span.muted", `This covers events ${count(first)} to ${count(last)}, of ${count(newest)}.`),
    h("button", { disabled: first === oldest, onclick: () => showThrough(first - 1) }, "Earlier time"),
    h("button", { disabled: last === newest, onclick: () => showThrough(later) }, "Later time"),
  );
}

function mark({ type, order }) {
  if (type === "TaskRestarted") return "Restarted itself";
  const by = `by ${senderOf({ item: order, sender: order.sender })}`;
  if (type === "TaskRewound") return `Rewound to before event ${count(order.before_seq)} ${by}`;
  return order.from_step == null ? `Retried ${by}` : `Retried from step ${brief(order.from_step)} ${by}`;
}
