// A task's conversation, and the box to add to it.

import { h } from "./dom.js";
import { badge, block, brief, clock, prose, text } from "./format.js";
import { bound, fold, remembered, scroller } from "./memory.js";
import { get, newKey, session, taskPath } from "./server.js";
import { attempt, write } from "./writing.js";

const ORIGINS = { person: "Message", task: "From a task", timer: "Timer", system: "System" };

export function conversation(taskId) {
  const box = composer(taskId, showSent);
  const unheard = new Map();
  let entries = [];
  let live = "";
  let seq = 0;
  let heard = 0;
  let chat = false;

  function showSent(inboxSeq, message) {
    if (inboxSeq > heard) unheard.set(inboxSeq, message);
  }

  async function refresh({ task }) {
    const update = await get(taskPath(taskId, "transcript"), { after_seq: seq, pending: true });
    for (const entry of update.entries) {
      seq = entry.seq;
      if (entry.role === "rewind") {
        entries = entries.filter((each) => each.seq < entry.data.before_seq);
        unheard.clear();
      }
      entries.push(entry);
      chat ||= entry.role === "user";
      if (entry.role === "user" && entry.data.inbox_seq) {
        heard = Math.max(heard, entry.data.inbox_seq);
        unheard.delete(entry.data.inbox_seq);
      }
    }
    for (const message of update.pending.queued) showSent(message.inbox_seq, message.text);
    chat ||= task.arms.some(({ on }) => on === "input");
    live = update.live;
  }

  function view({ task }) {
    // Only an agent logs what it has read. For any other task, a message is done with once it is taken.
    const isAgent = entries.some(({ role }) => role === "user");
    const pending = ([inboxSeq, message]) => {
      const attributes = { key: inboxSeq, class: !isAgent && inboxSeq <= task.inbox_read_seq && "read" };
      return h("div.entry.user.pending", attributes, h("small.muted", "Sent"), prose("p", message));
    };
    return [
      h(
        "div.conversation",
        { ...scroller(["conversation", taskId], { followsEnd: true }), tabindex: 0, "aria-label": "The conversation" },
        !(entries.length || live || unheard.size) && h("p.muted.nothing", "Nothing has been said yet."),
        h(
          "div",
          { role: "log" },
          entries.map((entry) => h("div", { key: entry.seq }, draw(taskId, entry))),
        ),
        live !== "" && h("div.entry.assistant.live", h("p", text(live))),
        [...unheard].map(pending),
      ),
      !(task.status === "ended" || task.cancelled || session.read_only) && box.view(),
    ];
  }

  return { refresh, view, isChat: () => chat };
}

function draw(taskId, { seq, role, text: said, data, at }) {
  const note = (words) => prose("p.entry.note.muted", words);
  const folded = (summary, value, n = 0) =>
    fold("details.entry.tool", ["entry", taskId, seq, n], summary, () => block(value));
  const cause = said ? `: ${said}` : ".";
  switch (role) {
    case "user":
      return h("div.entry.user", h("small.muted", ORIGINS[data.origin], " · ", clock(at)), prose("p", said ?? ""));
    case "assistant":
      return [
        said && h("div.entry.assistant", prose("p", said)),
        ...data.calls.map((call, n) =>
          folded([h("code", brief(call.name)), " ", brief(call.arguments, 100)], call.arguments, n),
        ),
      ];
    case "tool":
      return folded(
        [
          badge(data.outcome === "ok" ? "completed" : "failed", brief(data.outcome ?? "result", 20)),
          " ",
          brief(said ?? "", 100),
        ],
        said ?? "",
      );
    case "summary":
      return folded("Older messages were summarised for the model", said);
    case "turn_end":
      if (data.outcome === "failed") return note(`The turn failed${cause}`);
      return data.outcome === "interrupted" && note("The turn was stopped.");
    case "rewind":
      return null;
    case "retry":
      return note("Retried.");
    case "task_end":
      return note(`The task ${data.outcome === "cancelled" ? "was cancelled" : data.outcome}${cause}`);
    default:
      return note(said ?? "");
  }
}

function composer(taskId, sent) {
  const draft = remembered(["message", taskId]);
  const sending = attempt();
  // Sending the same draft again, after an error that may have hidden a success, delivers it once.
  const tried = remembered(["message tried", taskId], null);

  async function say(timing) {
    const message = draft.get();
    if (!message.trim()) return;
    await sending.run(async () => {
      if (tried.get()?.message !== message) tried.set({ message, key: newKey() });
      sent((await write(taskPath(taskId, "say"), { message, timing }, { key: tried.get().key })).seq, message);
      draft.set(null);
      tried.set(null);
    });
  }

  function onkeydown(event) {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    return say(event.ctrlKey || event.metaKey ? "now" : "next_turn");
  }

  const field = { rows: 2, placeholder: "Write a message", "aria-label": "Message", onkeydown };
  const view = () =>
    h(
      "div.composer",
      h("textarea", { ...field, ...bound(draft), readonly: sending.busy }),
      sending.view(),
      h(
        "div.actions",
        h("button.primary", { onclick: () => say("next_turn"), title: "Enter" }, "Send for next turn"),
        h("button", { onclick: () => say("now"), title: "Ctrl-Enter: it is read in the running turn" }, "Send now"),
      ),
    );
  return { view };
}
