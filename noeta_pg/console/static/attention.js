// A card for each open request and stopped task.
//
// A card that has been settled keeps its place and size, and new ones go below. Otherwise another request's Allow could
// slide under the pointer just as someone clicks.

import { fill, h } from "./dom.js";
import { badge, brief, nameOf, senderOf, taskHref, when } from "./format.js";
import { approvalForm, questionForm, stoppedForm } from "./forms.js";
import { get, name, send, session } from "./server.js";

export function attention(tree) {
  const list = h("div.cards");
  const cards = new Map();
  const clear = h("button.quiet.clear", { hidden: true, onclick: clearSettled }, "Clear what is settled");

  function clearSettled() {
    for (const settled of list.querySelectorAll(".settled")) settled.remove();
    clear.hidden = true;
  }

  async function refresh() {
    const { requests, stopped, total } = await get("ui/attention", { tree });
    const open = new Map([
      ...requests.map((request) => [JSON.stringify([request.task_id, request.request_id, request.opened_at]), request]),
      ...stopped.map((task) => [JSON.stringify([task.task_id, task.seq]), task]),
    ]);
    for (const [key, subject] of open) {
      if (!cards.has(key)) list.append(cards.set(key, card(subject)).get(key).node);
    }
    for (const [key, gone] of cards) {
      if (open.has(key)) continue;
      await gone.settle();
      cards.delete(key);
    }
    if (document.hidden) clearSettled();
    clear.hidden = !list.querySelector(".settled");
    return { total, shown: open.size };
  }

  return { node: h("div", list, clear), refresh };
}

function card(subject) {
  const { task_id, request_id, since } = subject;
  const kind = request_id ? subject.kind : "stopped";
  const outcome = h("p.outcome", { role: "status", tabindex: -1 });
  let settled = false;
  let attempt = null;
  let mine = false;

  async function act(verb, body) {
    const hadFocus = node.contains(document.activeElement);
    controls.disabled = true;
    attempt = send(task_id, verb, verb === "answer" ? { ...body, request_id, on_behalf_of: name.get() || null } : body);
    try {
      mine = (await attempt).won !== false;
      await settle();
    } catch (error) {
      if (error.status === 409 || verb === "resume") await settle({ unlessOpen: error.status !== 409 }).catch(() => {});
      if (!settled) complain(error.message);
    }
    controls.disabled = settled;
    if (hadFocus) outcome.focus({ preventScroll: true });
  }

  function complain(message) {
    fill(outcome, h("span.problem", message));
  }

  async function settle({ unlessOpen = false } = {}) {
    await attempt?.then((reply) => (mine = reply.won !== false), () => {});
    if (settled) return;
    const delivered = await get("ui/settled", { task_id, request_id, since });
    if (settled || (unlessOpen && !delivered)) return;
    settled = controls.disabled = true;
    node.classList.add("settled");
    fill(outcome, attempt && !mine && h("strong", "Too late. "), describe(delivered, mine));
  }

  const form = { approval: approvalForm, question: questionForm, stopped: stoppedForm }[kind](subject, act, complain);
  const controls = h("fieldset", { disabled: session.read_only }, form.fields, h("div.actions", form.buttons));
  const node = h("article.card", { "data-kind": kind },
    h("header",
      badge(kind),
      h("a", { href: taskHref(task_id) }, request_id ? brief(subject.task_name, 120) : nameOf(subject)),
      h("code.muted", brief(task_id, 40)),
      h("span.muted.push", when(subject.opened_at ?? since), subject.until && [" · expires ", when(subject.until)]),
    ),
    form.subject, controls, outcome,
  );
  return { node, settle };
}

function describe(delivered, mine) {
  if (!delivered) return "No longer open: it expired, was withdrawn, or its task was cancelled.";
  const { item } = delivered;
  const deed =
    { allow: item.always ? "Always allowed" : "Allowed", deny: "Denied" }[item.decision] ??
    { Answer: "Answered", Cancel: "Cancelled", Say: "Resumed" }[item.type];
  const said = Object.values(item.answers ?? {}).map(({ selected, other }) => [...selected, other].filter(Boolean));
  const detail = said.length ? said.map((each) => each.join(", ")).join("; ") : item.data;
  const who = h("strong", mine ? "you" : senderOf(delivered));
  return [deed, " by ", who, ", ", when(delivered.at), detail && `: ${brief(detail, 80)}`];
}
