// One task.

import { attention } from "./attention.js";
import { conversation } from "./conversation.js";
import { fill, h, redraw } from "./dom.js";
import { badge, block, brief, facts, nameOf, stateOf, taskHref, text, when } from "./format.js";
import { confirmCancel } from "./forms.js";
import { inbox, log, timers } from "./records.js";
import { get, send, session, taskPath } from "./server.js";
import { timeline } from "./timeline.js";

export function taskPage(parameters, refreshNow) {
  const taskId = parameters.get("id") ?? "";
  const heading = h("div.heading", h("p.muted", "Loading…"));
  const problem = h("p.problem", { role: "alert" });
  const [history, about, tree] = [h("section.card"), h("section.card"), h("section.card")];
  const cards = attention(taskId);
  const panels = tabs(
    { Conversation: conversation(taskId), Log: log(taskId), Inbox: inbox(taskId), Timers: timers() },
    refreshNow,
  );
  const body = h("div", { hidden: true }, cards.node, history, h("div.split", panels.node, h("aside", about, tree)));
  let whole = null;

  async function cancel(turn_only) {
    if (!turn_only && !(await confirmCancel())) return;
    await send(taskId, "cancel", { turn_only }).then(
      () => fill(problem),
      (error) => fill(problem, error.message),
    );
    refreshNow();
  }

  async function refresh() {
    const seen = await get("ui/task", { task_id: taskId });
    const { task } = seen;
    // The input and the result may be large, and change only when the task ends.
    if (whole?.ended_at !== task.ended_at) whole = await get(taskPath(taskId));
    document.title = `${nameOf(task)} · noeta`;
    await Promise.all([cards.refresh(), panels.refresh(seen)]);
    redraw(heading, [nameOf(task), stateOf(task), panels.isChat()], () => drawHeading(task, panels.isChat(), cancel));
    redraw(history, seen, timeline);
    const shown = { ...task, seq: null, inbox_seq: null, inbox_read_seq: null };
    redraw(about, shown, () => drawFacts(task, whole));
    redraw(tree, seen.family, (family) => [h("h2", "Tree"), branch(family, null, taskId)]);
    body.hidden = false;
  }

  return { node: h("div", heading, problem, body), refresh, taskId };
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

/** Each panel is {node, refresh(seen)}. A task opens at its conversation if it has one, and otherwise at its log. */
function tabs(panels, refreshNow) {
  const names = Object.keys(panels);
  const holder = h("div", { role: "tabpanel" });
  let current = null;

  function show(name) {
    current = name;
    for (const button of buttons) {
      button.ariaSelected = button.textContent === name;
      button.tabIndex = button.textContent === name ? 0 : -1;
    }
    holder.ariaLabel = name;
    fill(holder, panels[name].node);
  }

  function choose(name) {
    show(name);
    buttons[names.indexOf(name)].focus();
    refreshNow();
  }

  function onkeydown({ key }) {
    const step = { ArrowRight: 1, ArrowLeft: -1 }[key];
    if (step) choose(names.at((names.indexOf(current) + step) % names.length));
  }

  async function refresh(seen) {
    await panels.Conversation.refresh(seen);
    if (!current) show(panels.Conversation.isChat() ? "Conversation" : "Log");
    if (current !== "Conversation") await panels[current].refresh(seen);
  }

  const buttons = names.map((name) => h("button", { role: "tab", onclick: () => choose(name) }, name));
  const node = h("section.card", h("div.tabs", { role: "tablist", onkeydown }, buttons), holder);
  return { node, refresh, isChat: panels.Conversation.isChat };
}
