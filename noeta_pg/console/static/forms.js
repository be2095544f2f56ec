// The insides of the cards. Each form returns {subject, fields, buttons}, and calls act(verb, () => body) to send.

import { h } from "./dom.js";
import { block, brief, facts, prose, text } from "./format.js";
import { bound, remembered } from "./memory.js";
import { parse } from "./server.js";
import { confirmCancel } from "./writing.js";

const MOST_ROWS = 50;

export function approvalForm({ detail }, act, key) {
  const { prompt, tool, arguments: given, ...rest } = detail ?? {};
  const note = remembered([key, "note"]);
  const reason = h("input", { ...bound(note), placeholder: "Reason (optional)", "aria-label": "Reason (optional)" });
  const answer = (decision, always = false) => ({
    onclick: () => act("answer", () => ({ decision, always, data: note.get().trim() || null })),
  });
  const rows = [...rowsOf("arguments", given), ...rowsOf("detail", rest)];
  const toolName = tool != null && h("code", h("strong", brief(tool, 500)));
  return {
    subject: [
      prose("h2", prompt || (tool ? `Run ${brief(tool)}?` : "Go ahead?")),
      (toolName || rows.length > 0) && h("div.call", toolName, facts(rows)),
    ],
    buttons: [
      h("button.primary", answer("allow"), "Allow"),
      h("button", answer("deny"), "Deny"),
      toolName && h("button.quiet", { ...answer("allow", true), title: "For this tool, in this task" }, "Always allow"),
      reason,
    ],
  };
}

/** A row for each of an object's fields. Any other value is one row. */
function rowsOf(label, value) {
  if (value == null) return [];
  const hasFields = Object.getPrototypeOf(value) === Object.prototype && Object.keys(value).length <= MOST_ROWS;
  return (hasFields ? Object.entries(value) : [[label, value]]).map(([key, each]) => [prose("span", key), block(each)]);
}

export function questionForm({ request_id, detail }, act, key) {
  const asked = detail?.questions ?? [{ id: request_id, question: "Your answer?" }];
  const questions = asked.map((each) => question(each, JSON.stringify([key, each.id])));

  function read() {
    if (questions.some((each) => !each.answer)) throw new Error("Each question needs an answer.");
    return { data: { answers: Object.fromEntries(questions.map((each) => [each.id, each.answer])) } };
  }

  return {
    fields: questions.map((each) => each.fields),
    buttons: h("button.primary", { onclick: () => act("answer", read) }, "Answer"),
  };
}

function question({ id, question, options, multiSelect }, name) {
  const draft = remembered(name, { selected: [], other: "" });
  const { selected, other } = draft.get();

  function choice({ label, description }) {
    const toggled = selected.includes(label) ? selected.filter((each) => each !== label) : [...selected, label];
    const onchange = () => draft.set(multiSelect ? { selected: toggled, other } : { selected: [label], other: "" });
    const input = h("input", {
      type: multiSelect ? "checkbox" : "radio",
      name,
      checked: selected.includes(label),
      onchange,
    });
    return h("label.choice", input, h("span", text(label), description != null && prose("small.muted", description)));
  }

  const hint = options?.length ? "Something else" : "Your answer";
  const oninput = ({ target }) => draft.set({ selected: multiSelect ? selected : [], other: target.value });
  const fields = h(
    "fieldset.question",
    h("legend", prose("h2", question)),
    options?.map(choice),
    h("input", { placeholder: hint, "aria-label": hint, value: other, oninput }),
  );
  return { id, fields, answer: (selected.length > 0 || other.trim()) && { selected, other: other.trim() || null } };
}

export function stoppedForm({ notice, stopped, in_doubt }, act, key) {
  const result = remembered([key, "result"]);
  const activity = in_doubt?.[0]?.id;

  function read() {
    try {
      return { action: "result", data: parse(result.get()), activity };
    } catch {
      throw new Error('The result must be JSON. Put a text in double quotes, as in "paid".');
    }
  }

  return {
    subject: [prose("h2", notice || "This task has stopped."), h("code.muted", brief(stopped))],
    buttons: [
      h("button", { onclick: () => act("resume", () => ({ action: "retry", activity })) }, "Run it again"),
      h("button", { onclick: () => act("resume", read) }, "It happened"),
      h("input", { ...bound(result), placeholder: "Its result, as JSON", "aria-label": "Its result, as JSON" }),
      h(
        "button.quiet.danger",
        { onclick: async () => (await confirmCancel()) && act("cancel", () => ({})) },
        "Cancel task",
      ),
    ],
  };
}
