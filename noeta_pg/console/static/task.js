// One task.

import { amend } from "./address.js";
import { attention } from "./attention.js";
import { conversation } from "./conversation.js";
import { details } from "./details.js";
import { focus, h } from "./dom.js";
import { failure } from "./failure.js";
import { family } from "./family.js";
import { nameOf, text } from "./format.js";
import { goingBack } from "./going-back.js";
import { inbox, log, timers } from "./records.js";
import { get, request, session, taskPath } from "./server.js";
import { standing, taskBadge, taskLink } from "./standing.js";
import { timeline } from "./timeline.js";
import { attempt, confirmCancel, write } from "./writing.js";

export function taskPage(parameters, refreshNow) {
  const taskId = parameters.get("id") ?? "";
  const cards = attention(taskId);
  const chat = conversation(taskId, refreshNow);
  const back = goingBack(taskId, refreshNow, () => seen.history.barred);
  const go = (changes) => {
    amend(parameters, changes);
    refreshNow();
  };
  const records = { Log: log(taskId, parameters, go, back), Inbox: inbox(taskId, parameters, go), Timers: timers() };
  const panels = tabs({ Conversation: chat, ...records }, parameters, go);
  const cancelling = attempt();
  const readFamily = paced((task_id) => get("ui/task/family", { task_id }));
  // Its times have more digits than `get` takes for a number.
  const readHistory = paced(async (through_seq) => {
    return (await request("ui/task/history", { task_id: taskId, through_seq })).json();
  });
  let seen = null;

  async function cancel() {
    if (!(await confirmCancel())) return;
    await cancelling.run(() => write(taskPath(taskId, "cancel")));
    refreshNow();
  }

  async function refresh() {
    const latest = await get("ui/task", { task_id: taskId });
    const { task } = latest;
    // The input and the result may be large, and change only when the task restarts or ends.
    const life = `${task.known.log_from} ${task.ended_at}`;
    const [whole, kin, history] = await Promise.all([
      seen?.life === life ? seen.whole : get(taskPath(taskId)),
      readFamily(taskId, task.ended_at),
      readHistory(parameters.get("through")?.match(/^\d{1,15}$/)?.[0], task.ended_at),
      cards.refresh(),
      panels.refresh(latest),
    ]);
    seen = { ...latest, life, whole, kin, history };
  }

  function showEvent(seq) {
    go({ tab: "log", seq });
    focus('[role="tab"][aria-selected="true"]');
  }

  function heading({ task, ancestors, now }) {
    const isLive = task.status !== "ended" && !task.cancelled;
    const path = ancestors.map((above) => [taskLink(above), " › "]);
    return h(
      "div.heading",
      h(
        "div",
        path.length > 0 && h("p.ancestors.muted", path),
        h("h1", nameOf(task), " ", taskBadge(task, now)),
        h("code.muted", text(task.task_id)),
      ),
      !session.read_only &&
        h(
          "div.actions",
          !hasFailed(task) && !chat.isChat() && back.forkButton(task),
          isLive && h("button.danger", { onclick: cancel }, "Cancel task"),
        ),
    );
  }

  const view = () => [
    heading(seen),
    cancelling.view(),
    !hasFailed(seen.task) && back.view(),
    h(
      "div.task",
      hasFailed(seen.task) && failure(seen, back, chat.isChat()),
      cards.view(),
      standing(seen), // It changes often, and above the cards it would move their buttons.
      family(seen),
      timeline(seen.history, showEvent, (through) => go({ through })),
      h("div.split", details(seen, hasFailed(seen.task)), panels.view(seen)),
    ),
  ];
  return { refresh, view, title: () => nameOf(seen.task), taskId };
}

function hasFailed({ outcome }) {
  return outcome === "failed" || outcome === "cancelled";
}

/** A read that may be slow gets a tenth of the time, however often the task changes. New arguments do not wait. */
function paced(read) {
  let last = null;
  return async (...given) => {
    const [asked, began] = [JSON.stringify(given), performance.now()];
    if (last?.asked !== asked || began > last.restsUntil) {
      const value = await read(...given);
      last = { asked, value, restsUntil: began + 10 * (performance.now() - began) };
    }
    return last.value;
  };
}

/** Each panel is {refresh(seen), view(seen)}. A task opens at its conversation if it has one, or else at its log. */
function tabs(panels, parameters, go) {
  const names = Object.keys(panels);
  let usual = null;
  const current = () => names.find((name) => name.toLowerCase() === parameters.get("tab")) ?? usual;

  function choose(name) {
    go({ tab: name.toLowerCase() });
    focus('[role="tab"][aria-selected="true"]', { preventScroll: true });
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
