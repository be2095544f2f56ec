// The insides of the cards. Each form returns {subject, fields, buttons}, and calls act(verb, body) to send.

import { confirm, h } from "./dom.js";
import { block, brief, facts, prose, text } from "./format.js";
import { parse } from "./server.js";

const MOST_ROWS = 50;

export function approvalForm({ detail }, act) {
  const { prompt, tool, arguments: given, ...rest } = detail ?? {};
  const reason = h("input", { placeholder: "Reason (optional)", "aria-label": "Reason (optional)" });
  const answer = (decision, always = false) => ({
    onclick: () => act("answer", { decision, always, data: reason.value.trim() || null }),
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

let groups = 0;

export function questionForm({ request_id, detail }, act, complain) {
  const questions = (detail?.questions ?? [{ id: request_id, question: "Your answer?" }]).map(question);

  function submit() {
    const missing = questions.find((each) => !each.read());
    if (!missing) {
      const answers = Object.fromEntries(questions.map((each) => [each.id, each.read()]));
      return act("answer", { data: { answers } });
    }
    complain("Each question needs an answer.");
    missing.node.querySelector("input").focus();
  }

  const onkeydown = (event) => event.key === "Enter" && event.target.matches("input") && !event.isComposing && submit();
  return {
    fields: h(
      "div",
      { onkeydown },
      questions.map((each) => each.node),
    ),
    buttons: h("button.primary", { onclick: submit }, "Answer"),
  };
}

function question({ id, question, options, multiSelect }) {
  const name = `question-${groups++}`;
  const type = multiSelect ? "checkbox" : "radio";
  const choices = (options ?? []).map(({ label, description }) => {
    return { label, description, input: h("input", { type, name, onchange: keepOne }) };
  });
  const hint = choices.length ? "Something else" : "Your answer";
  const other = h("input", { placeholder: hint, "aria-label": hint, oninput: keepOne });

  /** A single answer is an option or a text, not both. */
  function keepOne({ target }) {
    if (multiSelect) return;
    if (target !== other) other.value = "";
    else for (const { input } of choices) input.checked = false;
  }

  function read() {
    const selected = choices.filter(({ input }) => input.checked).map((choice) => choice.label);
    return selected.length || other.value.trim() ? { selected, other: other.value.trim() || null } : null;
  }

  const node = h(
    "fieldset.question",
    h("legend", prose("h2", question)),
    choices.map(({ input, label, description }) =>
      h("label.choice", input, h("span", text(label), description != null && prose("small.muted", description))),
    ),
    other,
  );
  return { id, node, read };
}

export function stoppedForm({ notice, stopped, in_doubt }, act, complain) {
  const steps = (in_doubt ?? []).map(({ id, name }) => h("option", { value: id }, `${name} (${id})`));
  const step = steps.length > 1 ? h("select", { "aria-label": "The step to settle" }, ...steps) : null;

  async function resume(choice) {
    if (await act("resume", { ...choice, activity: step?.value })) step?.selectedOptions[0].remove();
  }
  const result = h("input", { placeholder: "Its result, as JSON", "aria-label": "Its result, as JSON" });

  function useResult() {
    try {
      return resume({ action: "result", data: parse(result.value.trim() || "null") });
    } catch {
      complain('The result must be JSON. Put a text in double quotes, as in "paid".');
      result.focus();
    }
  }

  return {
    subject: [prose("h2", notice || "This task has stopped."), h("code.muted", brief(stopped))],
    buttons: [
      ...(step ? [step] : []),
      h("button.primary", { onclick: () => resume({ action: "retry" }) }, "Run it again"),
      h("button", { onclick: useResult }, "It happened"),
      result,
      h("button.quiet.danger", { onclick: async () => (await confirmCancel()) && act("cancel", {}) }, "Cancel task"),
    ],
  };
}

export function confirmCancel() {
  return confirm(
    "Cancel this task?",
    "Its children are cancelled too. That cannot be undone.",
    "Cancel task",
    "Keep it",
  );
}
