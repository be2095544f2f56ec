// The form for a stopped task. No choice is the safe one, so none stands out, and each is confirmed.

import { confirm } from "./dialog.js";
import { h } from "./dom.js";
import { ofResume } from "./fate.js";
import { lines, parseTyped } from "./fields.js";
import { block, brief, prose } from "./format.js";
import { bound } from "./memory.js";
import { confirmCancel } from "./writing.js";

/** The stops at which no step was cut off. */
const NOTHING_IN_DOUBT = ["code_changed", "deps_failed"];

export function stoppedForm(card) {
  const { notice, stopped, in_doubt, act, steady } = card;
  // An older worker, or a handler of one's own, may stop a task without saying what is in doubt.
  const steps = in_doubt ?? (NOTHING_IN_DOUBT.includes(stopped) ? [] : [{}]);
  const again = { onclick: () => act("resume", () => ({ action: "retry" })) };
  const cancel = { onclick: () => act("cancel", async () => (await confirmCancel()) && {}) };
  return {
    subject: [prose("h2", notice || "This task has stopped."), h("code.muted", brief(stopped))],
    fields: steps.map((each) => step(each, card)),
    footer: h(
      "div.actions",
      steady.attributes(),
      steps.length === 0 && h("button", again, "Try again"),
      h("button.quiet.danger.push", cancel, "Cancel task"),
    ),
  };
}

function step({ id: activity, name, effect }, card) {
  const { draft, act, fate, mine, steady } = card;
  const result = draft(["result", activity]);
  const title = name ? brief(name, 120) : "the interrupted step";
  const given = card.edits?.[activity] ?? card.arguments?.[activity];
  const place = name && (/^\d+$/.test(activity) ? `step ${activity}` : brief(activity, 60));
  // Steps may share a name, and a dialog hides the card.
  const which = name ? `${title} (${place})` : title;
  const asked = given != null && h("div.call", h("small.muted", "Its arguments"), block(given));
  const settling = fate.resumes.find(({ item }) => item.resume.settles?.includes(activity));

  async function happened() {
    const data = resultIn(result.get());
    const body = [
      asked,
      h("p", `It will not be run again. The task will go on as if it had returned ${sortOf(data)}`),
      data !== null && h("div.call", block(data)),
      h("p", "That cannot be changed afterwards."),
    ];
    return (
      (await confirm(`Did ${which} take effect?`, body, "Use this result")) && { action: "result", data, activity }
    );
  }

  async function again() {
    const warning =
      "If it did take effect, it will now do so twice: a second charge, say, or a second email. Check first.";
    const agreed = effect === false || (await confirm(`Run ${which} again?`, [asked, h("p", warning)], "Run it again"));
    return agreed && { action: "retry", activity };
  }

  const [deed, said] = settling ? ofResume(settling, mine.has(settling.seq)) : [];
  return h(
    "fieldset.doubt",
    { "aria-label": which, disabled: Boolean(settling), class: settling && "settled" },
    name && h("p", h("code", h("strong", title)), " ", h("small.muted", place)),
    given != null && block(given),
    h(
      "div.footer",
      lines("If it happened: what it returned, as words or JSON", bound(result)),
      h(
        "div.actions",
        steady.attributes(),
        h("button", { onclick: () => act("resume", happened) }, "It happened"),
        h("button", { onclick: () => act("resume", again) }, "Run it again"),
      ),
      h("p.outcome", { role: "status" }, deed, said && `: ${brief(said, 300)}`),
    ),
  );
}

function resultIn(written) {
  const typed = written.trim();
  if (!typed) throw new Error("Enter what the step returned. If it returns nothing, enter null.");
  try {
    return parseTyped(typed);
  } catch (error) {
    if (!/^[[{]/.test(typed)) return typed;
    throw new Error(
      `That looks like JSON, but is not valid: ${error.message}. If it is a text, put it in double quotes.`,
    );
  }
}

function sortOf(data) {
  if (data === null) return "nothing (null).";
  return typeof data === "string" ? "this text:" : typeof data === "number" ? "this number:" : "this JSON:";
}
