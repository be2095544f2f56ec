// How a conversation's entries read. Any handler may log them, so a field may have any shape.

import { h } from "./dom.js";
import { attachments } from "./files.js";
import { badge, block, brief, clock, prose, senderOf, taskHref, text, when } from "./format.js";
import { written } from "./markdown.js";
import { fold, remembered } from "./memory.js";

const ORIGINS = new Map(Object.entries({ task: "From a task", timer: "Timer", system: "System" }));
const TONES = new Map(Object.entries({ ok: "completed", denied: "cancelled", interrupted: "cancelled" }));

/** Maps each call to its result. Calls made side by side end in any order, and a later reply may use an id again. */
function pair(entries) {
  const results = new Map();
  let open = [];
  for (const entry of entries) {
    if (entry.role === "assistant") open = [...entry.data.calls, ...open];
    const index = entry.role === "tool" ? open.findIndex((call) => call.call_id === entry.data?.call_id) : -1;
    if (index >= 0) results.set(...open.splice(index, 1), entry);
  }
  return results;
}

function note(words) {
  return prose("p.entry.note.muted", words);
}

/** A conversation may go on for weeks. */
function timeOf({ at }) {
  const date = new Date(at);
  const isToday = date.toDateString() === new Date().toDateString();
  return [!isToday && `${date.toLocaleDateString([], { dateStyle: "medium" })}, `, clock(at)];
}

/** `actions(entry)` describes the buttons under a message. */
export function entries(taskId, actions) {
  const files = attachments(taskId);
  const folded = (name, place, summary, body) => fold(`details.entry.${name}`, ["entry", taskId, place], summary, body);

  function thinking(place, words, label) {
    const summary = [label, " ", h("span.gist", brief(words, 120))];
    return Boolean(words) && folded("thinking", place, summary, () => prose("p.typed", words));
  }

  /** Markdown leaves some of what was written out, such as a backslash or a table's surplus cell. */
  function said(entry) {
    const isSource = remembered(["source", taskId, entry.seq], false);
    const toggle = { "aria-pressed": String(isSource.get()), onclick: () => isSource.set(!isSource.get()) };
    return {
      words: written(isSource.get() ? { text: entry.text } : entry),
      ways: h("div.ways", actions(entry), Boolean(entry.markdown) && h("button.quiet", toggle, "As written")),
    };
  }

  function message(entry) {
    const { words, ways } = said(entry);
    const { origin, sender, attachments } = entry.data;
    const from = ORIGINS.get(origin) ?? "Message";
    const heading = [sender?.task_id ? h("a", { href: taskHref(sender.task_id) }, from) : from, " · ", timeOf(entry)];
    return [h("div.entry.user", h("small.muted", heading), words, files(attachments)), ways];
  }

  /** A result whose call is on an earlier page has no `call`, and a call with no result yet has a `status`. */
  function tool(place, call, result, status) {
    const { name, outcome = "ok", arguments: edited, attachments } = result?.data ?? {};
    const part = (title, value) => [h("small.muted", title), block(value)];
    const summary = [
      h("code", brief(call?.name ?? name ?? "tool", 60)),
      result ? badge(TONES.get(outcome) ?? "failed", brief(outcome, 20)) : status,
      edited != null && badge("approval", "edited"),
      h("span.gist", brief(edited ?? call?.arguments ?? "", 100)),
      Boolean(result?.text) && h("span.gist", `→ ${brief(result.text, 100)}`),
    ];
    const body = () => [
      call && part(edited == null ? "Arguments" : "Arguments that the model asked for", call.arguments),
      edited != null && part("Arguments that ran, as a person edited them", edited),
      result && part("Result", result.text ?? ""),
    ];
    return [folded("tool", place, summary, body), files(attachments)];
  }

  function remark(entry) {
    const outcome = entry.data?.outcome;
    const cause = entry.text ? `: ${entry.text}` : ".";
    const by = entry.doer ? ` by ${brief(senderOf(entry.doer), 100)}` : "";
    switch (entry.role) {
      case "summary":
        return folded("thinking", entry.seq, "Older messages were summarised for the model", () => written(entry));
      case "turn_end":
        if (outcome === "failed") return note(`The turn failed${cause}`);
        return outcome === "interrupted" && note(`The turn was stopped${by}.`);
      case "retry":
        return note(`Retried${by}.`);
      case "task_end":
        return note(`The task ${outcome === "cancelled" ? "was cancelled" : outcome}${cause}`);
      default:
        return note(entry.text ?? "");
    }
  }

  /** Describes a page of the transcript. */
  function logged({ entries, bounds }, { requests }) {
    const results = pair(entries);
    const paired = new Set(results.values());

    function status({ call_id }) {
      if (bounds) return badge("none", "no result on this page");
      const isAsked = requests.some((each) => each.task_id === taskId && each.request_id === call_id);
      return isAsked ? badge("approval", "needs an answer") : badge("running", "no result yet");
    }

    function describe(entry) {
      const { seq, role, data } = entry;
      if (role === "user") return message(entry);
      if (role === "tool") return tool(seq, null, entry);
      if (role !== "assistant") return remark(entry);
      const { words, ways } = said(entry);
      return [
        thinking(seq, data.thinking, "Thought:"),
        entry.text !== "" && h("div.entry.assistant", words),
        data.calls.map((call, n) => tool([seq, n], call, results.get(call), status(call))),
        entry.text !== "" && ways,
      ];
    }

    return entries.map((entry) => !paired.has(entry) && h("div.said", { key: entry.seq }, describe(entry)));
  }

  /** Describes what is not in the log yet. A message counts as read up to the inbox seq `readSeq`. */
  function pending(live, readSeq) {
    const { queued, retry_at } = live.data;
    const state = ({ inbox_seq, timing }) => {
      if (inbox_seq <= readSeq) return "Read";
      return timing === "now" ? "Queued, to be read in this turn" : "Queued for the next turn";
    };
    const waiting = (each) =>
      h(
        "div.entry.user.pending",
        { key: each.inbox_seq },
        h("small.muted", state(each)),
        h("p.typed", text(each.text ?? ""), each.cut && h("span.muted", "… (the rest is in the Inbox tab)")),
        files(each.attachments),
      );
    return [
      thinking("live", live.data.thinking, "Thinking:"),
      live.text !== "" && h("div.entry.assistant.live", written(live)),
      retry_at && h("p.entry.note.muted", "Waiting after a failure or for a rate limit. Next try: ", when(retry_at)),
      queued.map(waiting),
      queued.length >= 100 && note("Only the first 100 queued messages are shown."),
    ];
  }

  return { logged, pending };
}
