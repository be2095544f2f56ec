// A task's conversation, and all that a person can do in it.

import { composer } from "./composer.js";
import { focus, h } from "./dom.js";
import { entries } from "./entries.js";
import { remembered, scroller } from "./memory.js";
import { edit, fork, regenerate, retryTurn } from "./rewinding.js";
import { newKey, session, taskPath } from "./server.js";
import { transcript } from "./transcript.js";
import { attempt, write } from "./writing.js";

/** For each scrolling element, how far the conversation had come when it was last drawn. */
const followed = new WeakMap();

export function conversation(taskId, refreshNow) {
  const read = transcript(taskId);
  const describe = entries(taskId, actions);
  const box = composer(taskId, showEnd);
  const acting = attempt();
  let task = null;
  let stopping = null;
  let forkKey = newKey();

  const hasMessages = () => read.end.hasEarlier || read.end.entries.some(({ role }) => role === "user");
  const isChat = () => hasMessages() || task.arms.some(({ on }) => on === "input");
  const isOpen = () => !(task.status === "ended" || task.cancelled || session.read_only);
  const canRewind = () => isOpen() && !read.isWorkflow && task.parent_id === null;
  const placeOf = (bounds) => ["conversation", taskId, bounds];

  async function refresh(seen) {
    await read.refresh();
    task = seen.task;
    if (stopping !== read.live.data.turn) stopping = null;
  }

  function turnTo(bounds) {
    read.turnTo(bounds);
    remembered(["scroll", placeOf(bounds)]).set(null);
    refreshNow();
  }

  function showEnd() {
    turnTo(null);
  }

  function button(name, label, work) {
    const onclick = async () => {
      await acting.run(work);
      refreshNow();
      if (acting.problem) focus(".chat > .problem");
    };
    return h(name, { onclick }, label);
  }

  async function stop(turn) {
    const { seq } = await write(taskPath(taskId, "stop_turn"), { turn });
    if (seq === null) throw new Error("That turn had already ended, so nothing was stopped.");
    stopping = turn;
  }

  async function forkAt(entry) {
    if (await fork(taskId, entry, `${forkKey} ${entry.seq}`)) forkKey = newKey();
  }

  function actions(entry) {
    if (session.read_only || read.isWorkflow) return null;
    const isPersons = entry.role === "user" && entry.data.origin === "person";
    return [
      canRewind() && isPersons && button("button.quiet", "Edit", () => edit(taskId, entry)),
      canRewind() &&
        entry.role === "assistant" &&
        button("button.quiet", "Regenerate", () => regenerate(taskId, entry)),
      button("button.quiet", "Fork", () => forkAt(entry)),
    ];
  }

  function turnButton() {
    const { turn, busy } = read.live.data;
    if (read.isWorkflow || !isChat()) return null;
    if (busy)
      return turn !== null && button("button.push", stopping === turn ? "Stopping…" : "Stop turn", () => stop(turn));
    const last = read.end.entries.findLast(({ role }) => role !== "notice" && role !== "summary");
    const isUnanswered = last && !(last.role === "turn_end" && last.data?.outcome === "answered");
    return canRewind() && isUnanswered && button("button.push", "Retry turn", () => retryTurn(taskId));
  }

  function pager({ entries, bounds, hasEarlier }) {
    const to = (label, bounds, possible) =>
      h("button.quiet", { onclick: () => turnTo(bounds), disabled: !possible }, label);
    return h(
      "div.turning",
      to("First", { after_seq: 0 }, hasEarlier),
      to("Earlier", { before_seq: entries[0]?.seq }, hasEarlier),
      to("Later", { after_seq: entries.at(-1)?.seq }, bounds),
      to("Latest", null, bounds),
    );
  }

  /** Only news moves the page to its end. What the reader unfolds must stay where it is. */
  function scrolling({ bounds, entries }, { text, data }) {
    const attributes = scroller(placeOf(bounds), { followsEnd: bounds?.after_seq === undefined });
    const news = [entries.at(-1)?.seq, text.length, data.thinking.length, data.queued.length, data.retry_at].join();
    const after = (element) => {
      if (followed.get(element) !== news) attributes.after(element);
      followed.set(element, news);
    };
    return { ...attributes, after };
  }

  function view() {
    const { page, live } = read;
    const isBlank = !(page.entries.length || live.text || live.data.thinking || live.data.queued.length);
    return h(
      "div.chat",
      (page.hasEarlier || page.bounds) && pager(page),
      h(
        "div.conversation",
        { ...scrolling(page, live), tabindex: 0, "aria-label": "The conversation" },
        isBlank && h("p.muted.nothing", "Nothing has been said yet."),
        h("div", { role: "log" }, describe.logged(page, live.data)),
        // A task that keeps no transcript logs no message, so it is done with one once it has taken it.
        !page.bounds && describe.pending(live, (!hasMessages() && task.inbox_read_seq) || -1),
      ),
      acting.view(),
      isOpen() && box.view(turnButton()),
    );
  }

  return { refresh, view, isChat };
}
