// The form for a request that asks questions.

import { focus, h } from "./dom.js";
import { jsonIn, lines, rowsOf } from "./fields.js";
import { facts, prose, text } from "./format.js";

export function questionForm({ id, request_id, detail, draft, act, steady }) {
  const { questions: listed, ...rest } = detail ?? {};
  const asked = listed ?? [{ id: request_id, question: "Your answer?" }];
  const questions = asked.map((each, n) =>
    question(each, `${id}-${n}`, draft(["answer", n], { selected: [], other: "" })),
  );
  const takesJson = rest.free === true && questions.length === 1;
  const isShown = ([key, value]) => (key === "free" && takesJson) || asked.some((each) => each.question === value);
  const rows = rowsOf("detail", Object.fromEntries(Object.entries(rest).filter((field) => !isShown(field))));
  const isJson = draft("is JSON", takesJson && rest.response_schema != null && rest.response_schema.type !== "string");

  function read() {
    if (questions.some((each) => !each.answer)) throw new Error("Each question needs an answer.");
    const [{ answer }] = questions;
    if (isJson.get() && !answer.selected.length) return { data: valueIn(answer.other) };
    return { data: { answers: Object.fromEntries(questions.map((each) => [each.id, each.answer])) } };
  }

  async function submit() {
    await act("answer", read);
    const missing = questions.find((each) => !each.answer);
    if (missing) focus(`#${missing.name} :is(input, textarea)`);
  }

  function onkeydown(event) {
    const sends = event.ctrlKey || event.metaKey || (event.target.matches("input") && !event.shiftKey);
    if (event.key !== "Enter" || event.isComposing || !sends) return;
    event.preventDefault();
    return submit();
  }

  return {
    subject: rows.length > 0 && h("div.call", facts(rows)),
    fields: h(
      "div",
      { onkeydown },
      questions.map((each) => each.fields),
    ),
    footer: [
      takesJson && jsonChoice(isJson),
      h("div.actions", steady.attributes(), h("button.primary", { onclick: submit, title: "Ctrl-Enter" }, "Answer")),
    ],
  };
}

/** Only the person knows whether 42 is a number, and to most programs the text "false" is true. */
function jsonChoice(isJson) {
  const box = h("input", {
    type: "checkbox",
    checked: isJson.get(),
    onchange: ({ target }) => isJson.set(target.checked),
  });
  return h("label.choice", box, h("span", "Send it as JSON, such as ", h("code", "false"), ", and not as text"));
}

function valueIn(typed) {
  const value = jsonIn(typed, "the answer is");
  if (value === null) throw new Error("An answer cannot be null.");
  return value;
}

/** Unless several may be chosen, an answer is an option or a text, not both. The text is kept, in case of a slip. */
function question({ id, question, options, multiSelect }, name, draft) {
  const { selected, other } = draft.get();

  function choice({ label, description }) {
    const checked = selected.includes(label);
    const toggled = checked ? selected.filter((each) => each !== label) : [...selected, label];
    const onchange = () => draft.set({ selected: multiSelect ? toggled : [label], other });
    const input = h("input", { type: multiSelect ? "checkbox" : "radio", name, checked, onchange });
    return h("label.choice", input, h("span", text(label), description != null && prose("small.muted", description)));
  }

  const isSetAside = !multiSelect && selected.length > 0;
  const oninput = ({ target }) => draft.set({ selected: multiSelect ? selected : [], other: target.value });
  const fields = h(
    "fieldset.question",
    { id: name },
    h("legend", prose("h2", question)),
    options?.map(choice),
    lines(options?.length ? "Something else" : "Your answer", { value: other, oninput, class: isSetAside && "unused" }),
  );
  const written = (!isSetAside && other.trim()) || null;
  return { id, name, fields, answer: (selected.length > 0 || written) && { selected, other: written } };
}
