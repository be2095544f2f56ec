// What a live task is doing, and why it gets no further.

import { h } from "./dom.js";
import { badge, brief, nameOf, senderOf, stateOf, taskHref, text, when } from "./format.js";

/** A worker with room takes a task at once, so one that has been ready for this long needs explaining. */
const PATIENCE_MS = 3000;

const AWAITED = {
  approval: "an approval",
  question: "an answer",
  signal: "the signal",
  message: "a message",
  input: "any input",
  children: "children",
  group: "children",
  timer: "a timer",
};

export function taskLink(task) {
  return h("a", { href: taskHref(task.task_id), title: text(task.task_id) }, nameOf(task));
}

export function idLink(id) {
  return h("a", { href: taskHref(id) }, h("code", brief(id, 80)));
}

export function taskBadge(task, now) {
  return hasLapsed(task, now) ? badge("failed", "worker lost") : badge(stateOf(task));
}

function joined(parts, separator) {
  return parts.map((part, index) => [index > 0 && separator, part]);
}

export function cancelledBy({ at, sender, on_behalf_of, reason }, { task_id }) {
  const who = sender.task_id ? ["task ", idLink(sender.task_id)] : senderOf({ item: { on_behalf_of }, sender });
  if (sender.task_id === task_id && reason === "timeout") return ["Its timeout cancelled it ", when(at), "."];
  return ["Cancelled by ", who, " ", when(at), reason && `: “${text(reason)}”`, "."];
}

/** A task that is stopped has a card for that. */
export function standing({ task, now }) {
  const lines = task.status === "ended" || task.stopped ? [] : explain(task, now);
  const state = isStuck(task, now) ? "failed" : stateOf(task);
  return lines.length > 0 && h("section.card.standing", { "data-state": state, "aria-label": "Why" }, lines);
}

export function explain(task, now) {
  const cancel = task.cancel && [cancelledBy(task.cancel, task), " It ends once a worker has run its clean-up."];
  const lines = [cancel, ...activity(task, now)];
  return lines.map((line) => line && h("p", line)).filter(Boolean);
}

function hasLapsed({ lease_until }, now) {
  return lease_until != null && Date.parse(lease_until) < Date.parse(now);
}

function isOverdue({ status, ready_at }, now) {
  return status !== "running" && Date.parse(now) - Date.parse(ready_at) > PATIENCE_MS;
}

function isStuck(task, now) {
  const isUnserved = ["none", "other_kinds"].includes(task.known.workers) && !task.known.key_holders;
  return hasLapsed(task, now) || (isOverdue(task, now) && isUnserved);
}

function activity(task, now) {
  const steps = task.known.in_flight?.length > 0 && brief(task.known.in_flight.join(", "));
  const during = steps && [" during ", h("strong", steps)];
  if (task.stopped) return [["It is stopped until a person decides. ", brief(task.notice ?? "", 300)]];
  if (hasLapsed(task, now)) {
    const lost = ["Its worker, ", h("code", brief(task.holder)), ", went silent", during];
    return [[lost, ". Its lease ran out ", when(task.lease_until), "."], obstacle(task)];
  }
  if (task.status === "running")
    return [["Worker ", h("code", brief(task.holder)), " is running ", steps || "it", "."]];
  const lost = task.known.interrupted && ["Its last worker was lost", during, "."];
  const misfit =
    task.known.misfit &&
    "Its log did not fit the code of the worker that tried it, so it waits for one with other code.";
  if (isOverdue(task, now) || (task.status === "ready" && task.known.key_holders)) {
    return [lost, misfit, ["It became ready ", when(task.ready_at), ". ", obstacle(task)]];
  }
  return [lost, misfit, ...(task.status === "ready" ? ["It is ready for a worker."] : waits(task, now))];
}

function obstacle({ known, concurrency_key, kind, queue }) {
  const [itsKind, itsQueue] = [h("code", brief(kind)), h("code", brief(queue))];
  if (known.key_holders) {
    const holders = joined(known.key_holders.map(idLink), ", ");
    const others = known.key_holders.length < known.key_limit && (holders.length ? " and others" : "other tasks");
    const limit = `, whose limit of ${known.key_limit.toLocaleString()} is taken by `;
    return ["It is held back by its concurrency key ", h("code", brief(concurrency_key)), limit, holders, others, "."];
  }
  return {
    none: ["No worker serves the kind ", itsKind, " on the queue ", itsQueue, ". Start one that does."],
    other_kinds: ["No worker of the queue ", itsQueue, " has the kind ", itsKind, ". Deploy it, or check its name."],
    too_old: "Workers hold other tasks of its kind, but they are full, or too old for the features that it uses.",
    busy: "The workers that have its kind are all busy. Add some, or raise their concurrency.",
    asking: "Workers are taking tasks of its kind, and others are ahead of it.",
  }[known.workers];
}

function waits(task, now) {
  const pauses = task.pauses.filter(({ until }) => Date.parse(until) > Date.parse(now));
  const arms = task.arms.filter(({ on }) => !(on === "timer" && pauses.length));
  if (!task.has_wait) return [["It starts ", when(task.ready_at), "."]];
  return [...pauses.map(pause), arms.length > 0 && ["It waits for ", joined(arms.map(arm), ", or "), "."]];
}

function pause({ why, what, until, error }) {
  const named = what && h("strong", brief(what));
  if (why === "throttle")
    return ["It is held back by a throttle", named && [", ", named], ". It asks again ", when(until), "."];
  return [named ?? "A call", " failed, and is tried again ", when(until), ". ", h("span.muted", text(error))];
}

function arm({ on, ids, count, until }) {
  const names = on === "signal" && [
    " ",
    joined(
      ids.map((id) => h("code", brief(id, 80))),
      " or ",
    ),
  ];
  const more = names && count > ids.length && ` or ${(count - ids.length).toLocaleString()} others`;
  return [
    AWAITED[on],
    names,
    more,
    until && (on === "timer" ? [" that is due ", when(until)] : [" (the wait ends ", when(until), ")"]),
  ];
}
