// A card for each open request and stopped task.
//
// A card that has been settled keeps its place and size, and new ones go below. Otherwise another request's Allow could
// slide under the pointer just as someone clicks.

import { fill, h } from "./dom.js";
import { badge, brief, nameOf, senderOf, taskHref, when } from "./format.js";
import { approvalForm, questionForm, stoppedForm } from "./forms.js";
import { get, name, send, session } from "./server.js";

const FORMS = { approval: approvalForm, question: questionForm, stopped: stoppedForm };

// Settled cards count too, or a page left open on a busy system would grow, and read, without end.
const MOST_CARDS = 250;

export function attention(tree) {
  const list = h("div.cards");
  const more = h("p.muted.more", { hidden: true });
  const clear = h("button.clear", { hidden: true, onclick: clearSettled }, "Clear what is settled");
  const cards = new Map();

  function clearSettled() {
    for (const settled of list.querySelectorAll(".settled")) settled.remove();
    clear.hidden = true;
  }

  /** Resolves to how many are open. */
  async function refresh() {
    const { requests, stopped, total } = await get("ui/attention", { tree });
    const listed = new Map([...requests, ...stopped].map((subject) => [keyOf(subject), subject]));

    for (const [key, subject] of listed) {
      if (cards.has(key) || list.childElementCount >= MOST_CARDS) continue;
      const whole = subject.is_large ? await withDetail(subject) : subject;
      if (!whole) continue;
      cards.set(key, card(whole));
      list.append(cards.get(key).node);
    }
    // One that is missing may only have been pushed off the list by an older one.
    const missing = [...cards].filter(([key]) => !listed.has(key));
    await Promise.all(missing.map(async ([key, each]) => (await each.check()) && cards.delete(key)));

    const unseen = total - list.querySelectorAll(".card:not(.settled)").length;
    more.hidden = unseen <= 0;
    more.textContent = `${unseen.toLocaleString()} more will appear as these are settled and cleared.`;
    clear.hidden = !list.querySelector(".settled");
    return total;
  }

  return { node: h("div", list, more, clear), refresh };
}

function keyOf({ task_id, request_id, since }) {
  return JSON.stringify([task_id, request_id, since]);
}

async function withDetail(subject) {
  const requests = await get("api/requests", { task_id: subject.task_id, limit: 1000 });
  const found = requests.find((request) => keyOf({ ...request, since: request.opened_at }) === keyOf(subject));
  return found && { ...subject, detail: found.detail };
}

function card(subject) {
  const { task_id, request_id, since } = subject;
  const kind = request_id ? subject.kind : "stopped";
  const outcome = h("p.outcome", { role: "status", tabindex: -1 });
  const problem = h("p.problem", { role: "alert", tabindex: -1 });
  const complain = (message) => fill(problem, message);
  const fate = () => get("ui/fate", { task_id, request_id, since });
  let settled = false;
  let acting = false;
  let result = null; // "won" or "late", once that is known.

  async function act(verb, body) {
    const hadFocus = node.contains(document.activeElement);
    const answering = verb === "answer" && { request_id, on_behalf_of: name.get() || null };
    acting = controls.disabled = true;
    let won = false;
    try {
      // The card may be stale, and a choice about one stop or request must not settle the task's next.
      won = (await fate()).open && (await send(task_id, verb, { ...body, ...answering })).won !== false;
      result ??= won ? "won" : "late";
      await readFate();
    } catch (error) {
      if (error.status === 409 || error.status === 422) await readFate("late").catch(() => {});
      if (!settled) complain(error.message);
    }
    acting = false;
    controls.disabled = settled;
    if (hadFocus) (settled ? outcome : problem).focus({ preventScroll: true });
    return won;
  }

  async function readFate(ifClosed = null) {
    const { open, delivered } = await fate();
    if (open || settled) return;
    result ??= ifClosed;
    settled = controls.disabled = true;
    node.classList.add("settled");
    fill(outcome, result === "late" && h("strong", "Too late. "), describe(delivered, result === "won"));
  }

  /** Resolves to whether it is settled. While an answer is in flight, only its reply can say who was first. */
  async function check() {
    if (!settled && !acting) await readFate();
    return settled;
  }

  const form = FORMS[kind](subject, act, complain);
  const footer = h("div.footer", h("div.actions", form.buttons), outcome);
  const controls = h("fieldset", { disabled: session.read_only }, form.fields, footer);
  const header = h(
    "header",
    badge(kind),
    h("a", { href: taskHref(task_id) }, request_id ? brief(subject.task_name, 120) : nameOf(subject)),
    h("code.muted", brief(task_id, 40)),
    h("span.muted.push", when(since), subject.until && [" · expires ", when(subject.until)]),
  );
  const node = h("article.card", header, form.subject, controls, problem);
  return { node, check };
}

function describe(delivered, mine) {
  if (!delivered) return "No longer open: it expired or was withdrawn, or its task stopped or ended.";
  const { item } = delivered;
  const answers = Object.values(item.answers ?? {}).map(({ selected, other }) => [...selected, other].filter(Boolean));
  const detail = answers.length ? answers.map((each) => each.join(", ")).join("; ") : item.data;
  const who = h("strong", mine ? "you" : brief(senderOf(delivered), 60));
  return [deedOf(item), " by ", who, ", ", when(delivered.at), detail != null && `: ${brief(detail, 80)}`];
}

function deedOf({ type, decision, always, turn_only }) {
  if (type === "Say") return "Resumed";
  if (type === "Cancel") return turn_only ? "Its turn was stopped" : "Cancelled";
  if (decision === "allow") return always ? "Always allowed" : "Allowed";
  return decision === "deny" ? "Denied" : "Answered";
}
