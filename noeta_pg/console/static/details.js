// A task's progress, particulars and cost.

import { href } from "./address.js";
import { h } from "./dom.js";
import { block, brief, duration, facts, senderOf, text, when } from "./format.js";
import { idLink } from "./standing.js";

/** A task that failed has its input at the top. */
export function details(seen, hasFailed) {
  const progress = Object.entries(seen.published).map(([key, value]) => [brief(key, 60), shown(value)]);
  return h(
    "aside",
    progress.length > 0 && h("section.card", h("h2", "Progress"), facts(progress)),
    h("section.card", h("h2", "Details"), facts(particulars(seen)), values(seen.whole, hasFailed)),
    cost(seen.history, seen.kin),
  );
}

function shown(value) {
  return (typeof value === "object" && value !== null) || text(value).length > 160 ? block(value) : text(value);
}

function particulars({ task, whole, history, fork, priority, unique_key, timeout_at }) {
  const listed = (name) =>
    task[name] != null && h("a", { href: href("tasks", { [name]: task[name] }) }, brief(task[name]));
  const { title, schedule, ...labels } = task.labels;
  const isScheduled = !task.parent_id && typeof schedule === "string" && whole.context?.scheduled_for;
  const schedules = isScheduled && href("schedules", { search: schedule, tenant: task.tenant });
  const { timeout, key_limit } = task.known;
  return [
    ["kind", listed("kind")],
    ["queue", listed("queue")],
    ["tenant", listed("tenant")],
    ["started", when(task.created_at)],
    ["ended", task.ended_at && when(task.ended_at)],
    ["schedule", isScheduled ? h("a", { href: schedules }, brief(schedule)) : schedule != null && brief(schedule)],
    ["started by", history.started_by && idLink(history.started_by)],
    ["forked from", fork && forkedFrom(fork)],
    ["timeout", timeout != null && [duration(timeout * 1000), timeout_at && [", due ", when(timeout_at)]]],
    ["priority", priority !== 0 && String(priority)],
    ["concurrency", task.concurrency_key && `${brief(task.concurrency_key)}, ${key_limit.toLocaleString()} at a time`],
    ["unique key", unique_key && brief(unique_key)],
    ["never read", whole.unread && `${whole.unread.count.toLocaleString()} of its messages and signals`],
    ...Object.entries(labels).map(([key, label]) => [brief(key, 60), shown(label)]),
  ];
}

function forkedFrom(fork) {
  const point = href("task", { id: fork.from, tab: "log", seq: fork.before_seq });
  const by = senderOf({ item: fork, sender: fork.sender });
  return [idLink(fork.from), ", before ", h("a", { href: point }, `event ${fork.before_seq}`), `, by ${by}`];
}

function values({ input, result }, hasFailed) {
  const value = (label, data) => data != null && h("div.value", h("h3.muted", label), block(data));
  return [value("result", result), !hasFailed && value("input", input)];
}

function cost({ models, spent, stretch }, kin) {
  const isPartial = stretch.newest - stretch.oldest >= stretch.most;
  const hasChildren = kin.children.length > 0;
  const total = spent?.tokens > 0 && (hasChildren || isPartial) && spending(spent);
  if (!models.length && !total) return null;
  const own = (each) => [
    brief(each.model ?? "a model", 60),
    [spending(each), ` in ${each.calls.toLocaleString()} ${each.calls === 1 ? "call" : "calls"}`, unpriced(each)],
  ];
  return h(
    "section.card",
    h("h2", "Model cost"),
    isPartial && h("p.muted", `The figures by model are for its last ${stretch.most.toLocaleString()} events.`),
    facts([...models.map(own), [hasChildren ? "with its children" : "in all", total]]),
  );
}

function spending({ cost, tokens }) {
  const digits = cost < 0.1 ? { maximumSignificantDigits: 2 } : { minimumFractionDigits: 2, maximumFractionDigits: 2 };
  return [cost > 0 && `$${cost.toLocaleString([], digits)} for `, `${tokens.toLocaleString()} tokens`];
}

function unpriced({ unpriced, calls }) {
  return unpriced > 0 && (unpriced === calls ? ", with no known price" : `, ${unpriced} with no known price`);
}
