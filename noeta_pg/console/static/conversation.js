// A task's conversation, and the box to add to it.

import { fill, h } from "./dom.js";
import { badge, block, brief, clock, prose, text } from "./format.js";
import { get, newKey, send, session, taskPath } from "./server.js";

const ORIGINS = { person: "Message", task: "From a task", timer: "Timer", system: "System" };

export function conversation(taskId) {
  const said = h("div", { role: "log" });
  const live = h("div.entry.assistant.live", { hidden: true });
  const queued = h("div");
  const nothing = h("p.muted.nothing", "Nothing has been said yet.");
  const scroller = h(
    "div.conversation",
    { tabindex: 0, "aria-label": "The conversation" },
    nothing,
    said,
    live,
    queued,
  );
  const box = composer(taskId, showSent);
  const unheard = new Map();
  let seq = 0;
  let heard = 0;
  let chat = false;
  let pinned = true;

  function showSent(inboxSeq, message) {
    if (inboxSeq <= heard || unheard.has(inboxSeq)) return;
    unheard.set(inboxSeq, queued.appendChild(pending(message)));
  }

  function forget(beforeSeq) {
    while (Number(said.lastChild?.dataset.seq) >= beforeSeq) said.lastChild.remove();
    unheard.clear();
    fill(queued);
  }

  // It follows the end, until the reader scrolls up.
  scroller.onscroll = () => {
    pinned = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 40;
  };
  const sizes = new ResizeObserver(() => pinned && scroller.scrollTo(0, scroller.scrollHeight));
  for (const part of [said, live, queued]) sizes.observe(part);

  async function refresh({ task }) {
    const update = await get(taskPath(taskId, "transcript"), { after_seq: seq, pending: true });
    for (const entry of update.entries) {
      seq = entry.seq;
      if (entry.role === "rewind") forget(entry.data.before_seq);
      for (const node of [draw(entry)].flat().filter(Boolean)) said.appendChild(node).dataset.seq = seq;
      chat ||= entry.role === "user";
      if (entry.role === "user" && entry.data.inbox_seq) {
        heard = Math.max(heard, entry.data.inbox_seq);
        unheard.get(entry.data.inbox_seq)?.remove();
      }
    }
    for (const message of update.pending.queued) {
      if (message.inbox_seq) showSent(message.inbox_seq, message.text);
    }
    chat ||= task.arms.some(({ on }) => on === "input");
    // Only an agent logs what it has read. For any other task, a message is done with once it is taken.
    if (!said.querySelector(".user")) {
      for (const [inboxSeq, node] of unheard) node.classList.toggle("read", inboxSeq <= task.inbox_read_seq);
    }
    live.hidden = !update.live;
    fill(live, h("p", text(update.live)));
    nothing.hidden = Boolean(said.hasChildNodes() || update.live || unheard.size);
    box.hidden = task.status === "ended" || task.cancelled || session.read_only;
  }

  return { node: h("div", scroller, box), refresh, isChat: () => chat };
}

function pending(message) {
  return h("div.entry.user.pending", h("small.muted", "Sent"), prose("p", message));
}

function draw({ role, text: said, data, at }) {
  const note = (words) => prose("p.entry.note.muted", words);
  const folded = (summary, value) => h("details.entry.tool", h("summary", summary), block(value));
  const cause = said ? `: ${said}` : ".";
  switch (role) {
    case "user":
      return h("div.entry.user", h("small.muted", ORIGINS[data.origin], " · ", clock(at)), prose("p", said ?? ""));
    case "assistant":
      return [
        said && h("div.entry.assistant", prose("p", said)),
        ...data.calls.map((call) =>
          folded([h("code", brief(call.name)), " ", brief(call.arguments, 100)], call.arguments),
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
  const problem = h("p.problem", { role: "alert" });
  // Sending the same draft again, after an error that may have hidden a success, delivers it once.
  let key = newKey();

  async function say(timing) {
    const message = draft.value;
    if (!message.trim() || draft.readOnly) return;
    draft.readOnly = true;
    try {
      sent((await send(taskId, "say", { message, timing }, key)).seq, message);
      draft.value = "";
      key = newKey();
      fill(problem);
    } catch (error) {
      fill(problem, error.message);
    }
    draft.readOnly = false;
    draft.focus();
  }

  function onkeydown(event) {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    say(event.ctrlKey || event.metaKey ? "now" : "next_turn");
  }

  const draft = h("textarea", {
    rows: 2,
    placeholder: "Write a message",
    "aria-label": "Message",
    onkeydown,
    oninput() {
      key = newKey();
    },
  });
  return h(
    "div.composer",
    draft,
    problem,
    h(
      "div.actions",
      h("button.primary", { onclick: () => say("next_turn"), title: "Enter" }, "Send for next turn"),
      h("button", { onclick: () => say("now"), title: "Ctrl-Enter: it is read in the running turn" }, "Send now"),
    ),
  );
}
