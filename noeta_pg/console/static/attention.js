// A card for each open request and stopped task.
//
// A card that has been settled keeps its place and size, and new ones go below. Otherwise another request's Allow could
// slide under the pointer just as someone clicks.

import { focus, h } from "./dom.js";
import { badge, brief, nameOf, senderOf, taskHref, when } from "./format.js";
import { approvalForm, questionForm, stoppedForm } from "./forms.js";
import { get, session, taskPath } from "./server.js";
import { attempt, write } from "./writing.js";

const FORMS = { approval: approvalForm, question: questionForm, stopped: stoppedForm };

// Settled cards count too, or a page left open on a busy system would grow, and read, without end.
const MOST_CARDS = 250;

export function attention(tree) {
  const cards = new Map();
  let total = 0;

  function clearSettled() {
    for (const [key, each] of cards) if (each.isSettled()) cards.delete(key);
  }

  /** Resolves to how many are open. */
  async function refresh() {
    const found = await get("ui/attention", { tree });
    const listed = new Map([...found.requests, ...found.stopped].map((subject) => [keyOf(subject), subject]));

    for (const [key, subject] of listed) {
      if (cards.has(key) || cards.size >= MOST_CARDS) continue;
      const whole = subject.is_large ? await withDetail(subject) : subject;
      if (whole) cards.set(key, card(whole));
    }
    // One that is missing may only have been pushed off the list by an older one.
    await Promise.all([...cards].map(([key, each]) => listed.has(key) || each.check()));
    total = found.total;
    return total;
  }

  function view() {
    const open = [...cards.values()].filter((each) => !each.isSettled()).length;
    return h(
      "div",
      h(
        "div.cards",
        [...cards.values()].map((each) => each.view()),
      ),
      total > open &&
        h("p.muted.more", `${(total - open).toLocaleString()} more will appear as these are settled and cleared.`),
      open < cards.size && h("button.clear", { onclick: clearSettled }, "Clear what is settled"),
    );
  }

  return { refresh, view };
}

function keyOf({ task_id, request_id, since }) {
  return JSON.stringify([task_id, request_id, since]);
}

async function withDetail(subject) {
  const requests = await get("api/requests", { task_id: subject.task_id, limit: 1000 });
  const found = requests.find((request) => keyOf({ ...request, since: request.opened_at }) === keyOf(subject));
  return found && { ...subject, detail: found.detail };
}

let made = 0;

function card(subject) {
  const { task_id, request_id, since } = subject;
  const kind = request_id ? subject.kind : "stopped";
  const id = `card-${made++}`;
  const acting = attempt();
  const fate = () => get("ui/fate", { task_id, request_id, since });
  let closed = null;
  let result = null; // "won" or "late", once that is known.

  async function act(verb, read) {
    await acting.run(async () => {
      const body = { ...read(), ...(verb === "answer" && { request_id }) };
      try {
        // The card may be stale, and a choice about one stop or request must not settle the task's next.
        const won = (await fate()).open && (await write(taskPath(task_id, verb), body)).won !== false;
        result = won ? "won" : "late";
        await readFate();
      } catch (error) {
        if (error.status === 409 || error.status === 422) await readFate("late").catch(() => {});
        if (!closed) throw error;
      }
    });
    if (closed) focus(`#${id} .outcome`, { preventScroll: true });
  }

  async function readFate(ifClosed = null) {
    const found = await fate();
    if (found.open || closed) return;
    result ??= ifClosed;
    closed = found;
  }

  /** While an answer is in flight, only its reply can say who was first. */
  async function check() {
    if (!closed && !acting.busy) await readFate();
  }

  function view() {
    const form = FORMS[kind](subject, act, keyOf(subject));
    const outcome = closed && [
      result === "late" && h("strong", "Too late. "),
      describe(closed.delivered, result === "won"),
    ];
    const footer = h(
      "div.footer",
      h("div.actions", form.buttons),
      h("p.outcome", { role: "status", tabindex: -1 }, outcome),
    );
    return h(
      "article.card",
      { id, key: id, class: closed && "settled" },
      h(
        "header",
        badge(kind),
        h("a", { href: taskHref(task_id) }, request_id ? brief(subject.task_name, 120) : nameOf(subject)),
        h("code.muted", brief(task_id, 40)),
        h("span.muted.push", when(since), subject.until && [" · expires ", when(subject.until)]),
      ),
      form.subject,
      h("fieldset", { disabled: session.read_only || Boolean(closed) }, form.fields, footer),
      acting.view(),
    );
  }

  return { view, check, isSettled: () => Boolean(closed) };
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
