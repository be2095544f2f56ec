// The insides of the cards. Each form returns {subject, fields, buttons}, and calls act(verb, body) to send.

import { confirm, h } from "./dom.js";
import { block, facts, text } from "./format.js";
import { parse } from "./server.js";

export function approvalForm({ detail }, act) {
  const { prompt, tool, arguments: given, ...rest } = detail ?? {};
  const reason = h("input", { placeholder: "Reason (optional)", "aria-label": "Reason (optional)" });
  const answer = (decision, always = false) => ({
    onclick: () => act("answer", { decision, always, data: reason.value.trim() || null }),
  });
  const named = given?.constructor === Object ? given : given == null ? {} : { arguments: given };
  const rows = [...Object.entries(named), ...Object.entries(rest)].map(([key, value]) => [text(key), block(value)]);
  return {
    subject: [
      h("h2", text(prompt ?? (tool ? `Run ${text(tool)}?` : "Go ahead?"))),
      (tool || rows.length > 0) && h("div.call", tool && h("code", h("strong", text(tool))), facts(rows)),
    ],
    buttons: [
      h("button.primary", answer("allow"), "Allow"),
      h("button", answer("deny"), "Deny"),
      tool && h("button.quiet", { ...answer("allow", true), title: "For this tool, in this task" }, "Always allow"),
      reason,
    ],
  };
}

let groups = 0;

export function questionForm({ request_id, detail }, act, complain) {
  const questions = (detail?.questions ?? [{ id: request_id, question: "Your answer?" }]).map(question);

  function submit() {
    const missing = questions.find((each) => !each.read());
    if (!missing) return act("answer", { data: { answers: Object.fromEntries(questions.map((each) => [each.id, each.read()])) } });
    complain("Each question needs an answer.");
    missing.node.querySelector("input").focus();
  }

  const onkeydown = (event) => event.key === "Enter" && !event.isComposing && submit();
  return {
    fields: h("div", { onkeydown }, questions.map((each) => each.node)),
    buttons: h("button.primary", { onclick: submit }, "Answer"),
  };
}

function question({ id, question, options, multiSelect }) {
  const name = `question-${groups++}`;
  const choices = (options ?? []).map((option) => ({
    ...option,
    input: h("input", { type: multiSelect ? "checkbox" : "radio", name, onchange: () => multiSelect || (other.value = "") }),
  }));
  const label = choices.length ? "Something else" : "Your answer";
  const other = h("input", {
    placeholder: label,
    "aria-label": label,
    oninput: () => multiSelect || choices.forEach(({ input }) => (input.checked = false)),
  });

  function read() {
    const selected = choices.filter(({ input }) => input.checked).map((choice) => choice.label);
    return selected.length || other.value.trim() ? { selected, other: other.value.trim() || null } : null;
  }

  const node = h("fieldset.question",
    h("legend", h("h2", text(question))),
    choices.map(({ input, label, description }) =>
      h("label.choice", input, h("span", text(label), description && h("small.muted", text(description)))),
    ),
    other,
  );
  return { id, node, read };
}

export function stoppedForm({ notice, stopped }, act, complain) {
  const result = h("input", { placeholder: "Its result, as JSON", "aria-label": "Its result, as JSON" });

  function useResult() {
    try {
      return act("resume", { action: "result", data: parse(result.value.trim() || "null") });
    } catch {
      complain('The result must be JSON. Put a text in double quotes, as in "paid".');
      result.focus();
    }
  }

  return {
    subject: [h("h2", text(notice)), h("code.muted", text(stopped))],
    buttons: [
      h("button.primary", { onclick: () => act("resume", { action: "retry" }) }, "Run it again"),
      h("button", { onclick: useResult }, "It happened"),
      result,
      h("button.quiet.danger", { onclick: async () => (await confirmCancel()) && act("cancel", {}) }, "Cancel task"),
    ],
  };
}

export function confirmCancel() {
  return confirm("Cancel this task?", "Its children are cancelled too. That cannot be undone.", "Cancel task", "Keep it");
}
