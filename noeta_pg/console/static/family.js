// A task's children, and the descendant that holds it up.

import { href } from "./address.js";
import { h } from "./dom.js";
import { badge, nameOf } from "./format.js";
import { fold } from "./memory.js";
import { explain, idLink, taskBadge } from "./standing.js";

const STATES = ["stopped", "failed", "running", "ready", "waiting", "cancelled", "completed"];

export function family({ task, kin, now }) {
  const total = Object.values(kin.counts).reduce((sum, count) => sum + count, 0);
  if (!total) return null;
  const list = (state) => href("tasks", { parent_id: task.task_id, state });
  const count = (state) =>
    h("a", { href: list(state) }, badge(state, `${kin.counts[state].toLocaleString()} ${state}`));
  const title = kin.has_more ? `Over ${total.toLocaleString()} children` : children(total);
  return h(
    "section.card.family",
    { "aria-label": "Children" },
    h("header", h("h2", h("a", { href: list() }, title)), STATES.filter((state) => kin.counts[state]).map(count)),
    kin.has_more && h("p.muted", `The counts are of ${total.toLocaleString()} of them.`),
    kin.holdup && holdup(kin, task, now),
    kin.awaited_count > 0
      ? awaited(task, kin, now)
      : members(task, "children", "Its children", kin.children, total, now),
  );
}

function children(count) {
  return count === 1 ? "1 child" : `${count.toLocaleString()} children`;
}

function holdup({ holdup, awaits_more }, parent, now) {
  const relation = holdup.parent_id === parent.task_id ? "its child " : "its descendant ";
  return h(
    "div.holdup",
    h(
      "p",
      "Held up by ",
      relation,
      h("strong", nameOf(holdup)),
      " ",
      idLink(holdup.task_id),
      " ",
      taskBadge(holdup, now),
    ),
    explain(holdup, now),
    awaits_more && h("p.muted", "The tree is too large to search in full, so another may be in more trouble."),
  );
}

function awaited(task, { awaited, awaited_count, awaits_more }, now) {
  const summary = `It still waits for ${awaits_more ? "at least " : ""}${children(awaited_count)}`;
  return members(task, "awaited", summary, awaited, awaited_count, now);
}

function members({ task_id }, name, summary, listed, total, now) {
  const member = (child) =>
    h("li", { key: child.task_id }, taskBadge(child, now), h("span", nameOf(child)), idLink(child.task_id));
  const unlisted = total - listed.length;
  const body = () => [
    h("ul", listed.map(member)),
    unlisted > 0 && h("a", { href: href("tasks", { parent_id: task_id }) }, `and ${unlisted.toLocaleString()} more`),
  ];
  return fold("details", [name, task_id], summary, body, total <= 5);
}
