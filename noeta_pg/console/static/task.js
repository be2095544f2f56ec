// One task.

import { amend } from "./address.js";
import { attention } from "./attention.js";
import { conversation } from "./conversation.js";
import { focus, h } from "./dom.js";
import { badge, block, brief, facts, nameOf, stateOf, taskHref, text, when } from "./format.js";
import { inbox, log, timers } from "./records.js";
import { get, session, taskPath } from "./server.js";
import { timeline } from "./timeline.js";
import { attempt, confirmCancel, write } from "./writing.js";

export function taskPage(parameters, refreshNow) {
  const taskId = parameters.get("id") ?? "";
  const cards = attention(taskId);
  const chat = conversation(taskId, refreshNow);
  const panels = tabs(
    { Conversation: chat, Log: log(taskId), Inbox: inbox(taskId), Timers: timers() },
    parameters,
    refreshNow,
  );
  const cancelling = attempt();
  let seen = null;
  let whole = null;

  async function cancel(turn_only) {
    if (!turn_only && !(await confirmCancel())) return;
    await cancelling.run(() => write(taskPath(taskId, "cancel"), { turn_only }));
    refreshNow();
  }

  async function refresh() {
    const latest = await get("ui/task", { task_id: taskId });
    // The input and the result may be large, and change only when the task ends.
    if (whole?.ended_at !== latest.task.ended_at) whole = await get(taskPath(taskId));
    await Promise.all([cards.refresh(), panels.refresh(latest)]);
    seen = latest;
  }

  function view() {
    const tree = h("section.card", h("h2", "Tree"), branch(seen.family, null, taskId));
    return [
      h("div.heading", drawHeading(seen.task, chat.isChat(), cancel)),
      cancelling.view(),
      cards.view(),
      h("section.card", timeline(seen)),
      h("div.split", panels.view(seen), h("aside", h("section.card", drawFacts(seen.task, whole)), tree)),
    ];
  }

  return { refresh, view, title: () => nameOf(seen.task), taskId };
}

function drawHeading(task, hasTurns, cancel) {
  const live = task.status !== "ended" && !task.cancelled && !session.read_only;
  return [
    h("div", h("h1", nameOf(task), " ", badge(stateOf(task))), h("code.muted", text(task.task_id))),
    live &&
      h(
        "div.actions",
        hasTurns && h("button", { onclick: () => cancel(true), title: "The conversation is kept" }, "Stop turn"),
        h("button.danger", { onclick: () => cancel(false) }, "Cancel task"),
      ),
  ];
}

function drawFacts(task, { input, result, error }) {
  const arms = task.arms.filter(({ on }) => on !== "any").map(({ on, ids }) => brief([on, ...ids].join(" "), 80));
  const value = (data) => data != null && block(data);
  return [
    h("h2", "Details"),
    facts([
      ["kind", text(task.kind)],
      ["queue", text(task.queue)],
      ["started", when(task.created_at)],
      ["ended", task.ended_at && when(task.ended_at)],
      ["worker", task.holder && text(task.holder)],
      ["waits for", arms.length > 0 && arms.join(", or ")],
      ["due", task.status === "waiting" && task.ready_at && when(task.ready_at)],
      ["priority", task.priority !== 0 && String(task.priority)],
      ["key", task.concurrency_key && text(task.concurrency_key)],
      ...Object.entries(task.labels)
        .filter(([key]) => key !== "title")
        .map(([key, label]) => [text(key), brief(label)]),
      ["input", value(input)],
      ["result", value(result)],
      ["error", value(error?.message ?? error)],
    ]),
  ];
}

function branch(family, parentId, current) {
  const childrenOf = (id) => family.filter((task) => task.parent_id === id);

  function member(task) {
    const { task_id } = task;
    const link = { href: taskHref(task_id), title: text(task_id), "aria-current": task_id === current && "page" };
    const unseen = task.children - childrenOf(task_id).length;
    const all = `#/tasks?${new URLSearchParams({ parent_id: task_id })}`;
    return h(
      "li",
      h("div", h("a", link, nameOf(task)), badge(stateOf(task))),
      branch(family, task_id, current),
      unseen > 0 && h("a.muted.below", { href: all }, `${unseen.toLocaleString()} more below`),
    );
  }

  const members = childrenOf(parentId);
  return members.length > 0 && h("ul.tree", members.map(member));
}

/** Each panel is {refresh(seen), view(seen)}. A task opens at its conversation if it has one, or else at its log. */
function tabs(panels, parameters, refreshNow) {
  const names = Object.keys(panels);
  let usual = null;
  const current = () => names.find((name) => name.toLowerCase() === parameters.get("tab")) ?? usual;

  function choose(name) {
    amend(parameters, { tab: name.toLowerCase() });
    focus('[role="tab"][aria-selected="true"]', { preventScroll: true });
    refreshNow();
  }

  function onkeydown({ key }) {
    const step = { ArrowRight: 1, ArrowLeft: -1 }[key];
    if (step) choose(names.at((names.indexOf(current()) + step) % names.length));
  }

  async function refresh(seen) {
    await panels.Conversation.refresh(seen);
    usual ??= panels.Conversation.isChat() ? "Conversation" : "Log";
    if (current() !== "Conversation") await panels[current()].refresh(seen);
  }

  function tab(name) {
    const chosen = name === current();
    const attributes = { role: "tab", "aria-selected": String(chosen), tabindex: chosen ? 0 : -1 };
    return h("button", { ...attributes, onclick: () => choose(name) }, name);
  }

  const view = (seen) =>
    h(
      "section.card",
      h("div.tabs", { role: "tablist", onkeydown }, names.map(tab)),
      h("div", { role: "tabpanel", key: current(), "aria-label": current() }, panels[current()].view(seen)),
    );
  return { refresh, view };
}
