// The form for an approval.

import { confirm } from "./dialog.js";
import { focus, h } from "./dom.js";
import { isObject, jsonIn, lines, rowsOf } from "./fields.js";
import { brief, facts, prose, text } from "./format.js";
import { bound } from "./memory.js";

export function approvalForm({ id, detail, draft, act, steady }) {
  const { prompt, tool, arguments: given, ...rest } = detail ?? {};
  const note = draft("note");
  const edit = draft("arguments", null);
  const isEditing = edit.get() !== null;
  const toolName = tool != null && h("code", h("strong", brief(tool, 500)));

  /** The arguments to run instead, if they differ. */
  function edited() {
    if (!isEditing) return null;
    const changed = jsonIn(edit.get(), "the arguments are");
    if (!isObject(changed)) throw new Error('The arguments must be a JSON object, such as {"amount": 5}.');
    return JSON.stringify(changed) === JSON.stringify(given) ? null : changed;
  }

  async function answer(decision, always) {
    const said = note.get().trim() || null;
    const changed = decision === "allow" && edited();
    if (always && !(await confirmAlways(tool))) return null;
    return { decision, always, data: changed ? { arguments: changed, ...(said && { note: said }) } : said };
  }

  function toggleEditing() {
    edit.set(isEditing ? null : text(given));
    focus(`#${id} .edit`);
  }

  const deciding = (decision, always = false) => ({ onclick: () => act("answer", () => answer(decision, always)) });
  const rows = [...rowsOf("arguments", given), ...rowsOf("detail", rest)];
  const editor = { ...bound(edit), class: "edit", spellcheck: "false", autocapitalize: "off" };
  return {
    subject: [
      prose("h2", prompt || (tool ? `Run ${brief(tool)}?` : "Go ahead?")),
      (toolName || rows.length > 0) && h("div.call", toolName, facts(rows)),
    ],
    fields: isEditing && h("label.field", "Run it with these arguments instead", lines(null, editor, 16)),
    footer: [
      lines("A note or a reason (optional)", bound(note)),
      h(
        "div.actions",
        steady.attributes(),
        h("button.primary", deciding("allow"), isEditing ? "Allow as edited" : "Allow"),
        h("button", deciding("deny"), "Deny"),
        toolName &&
          isObject(given) &&
          h("button.quiet.push", { onclick: toggleEditing }, isEditing ? "Discard the edit" : "Edit arguments"),
        toolName && h("button.quiet", deciding("allow", true), "Always allow…"),
      ),
    ],
  };
}

function confirmAlways(tool) {
  const warning = h(
    "p",
    "This task, and any subagent that it starts from now on, will run this tool without asking, ",
    h("strong", "whatever the arguments"),
    ". That lasts as long as the task does. Other tasks will still ask.",
  );
  return confirm(`Always allow ${brief(tool, 80)}?`, warning, "Always allow");
}
