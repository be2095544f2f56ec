// One request or stop: what it is about, the form that settles it, and then what did.

import { approvalForm } from "./approval.js";
import { focus, h, render } from "./dom.js";
import { describe } from "./fate.js";
import { badge, block, brief, taskHref, when } from "./format.js";
import { fold, remembered } from "./memory.js";
import { questionForm } from "./question.js";
import { get, session, taskPath } from "./server.js";
import { stoppedForm } from "./stopped.js";
import { steadiness } from "./taps.js";
import { attempt, ensureName, write } from "./writing.js";

/**
 * A form is a function of the card that returns {subject, fields, footer}. It keeps what is typed in `card.draft(name)`,
 * and sends with `card.act(verb, prepare)`. `prepare()` resolves to the body, or to nothing if the person thinks better
 * of it, or throws to refuse what was typed.
 */
const FORMS = { approval: approvalForm, question: questionForm, stopped: stoppedForm };

let made = 0;

export function keyOf({ task_id, request_id, since }) {
  return JSON.stringify([task_id, request_id, since]);
}

/** Resolves to null if it has closed since it was listed. */
export async function card(entry) {
  const { task_id, request_id, since, type } = entry;
  const about = await get("ui/card", { task_id, request_id });
  if (request_id ? about?.request?.since !== since : about?.seq !== entry.seq) return null;

  const id = `card-${made++}`;
  const acting = attempt();
  const steady = steadiness();
  /** The inbox seqs of what this page has sent. */
  const mine = new Set();
  let latest = entry;
  let fate = { open: true, resumes: [] };
  let tried = null;
  let isSending = false;

  async function readFate() {
    const { seq, inbox_seq } = request_id ? latest : entry;
    const found = await get("ui/fate", { task_id, request_id, since, seq, inbox_seq });
    if (fate.open) fate = found;
    return fate.open;
  }

  async function send(verb, body) {
    // A choice about one stop or request must not settle the task's next.
    if (!(await readFate())) return;
    const own = { answer: { request_id }, resume: { after_seq: entry.seq } }[verb];
    try {
      const { seq, won } = await write(taskPath(task_id, verb), { ...body, ...own });
      if (won !== false && seq !== null) {
        mine.add(seq);
        tried = { verb, seq };
      }
    } catch (error) {
      if (![404, 409, 422].includes(error.status) || (await readFate())) throw error;
    }
    await readFate();
  }

  async function act(verb, prepare) {
    await acting.run(async () => {
      const body = await prepare();
      if (!body) return;
      await ensureName();
      tried = { verb };
      isSending = true;
      render();
      await send(verb, body).finally(() => {
        isSending = false;
      });
    });
    if (!fate.open) focus(`#${id} > fieldset > .footer > .outcome`, { preventScroll: true });
    else if (acting.problem) focus(`#${id} > .problem`);
  }

  /** While an answer is in flight, only its reply can say who was first. */
  async function update(listed) {
    const isPartlySettled = listed?.in_doubt?.length !== latest.in_doubt?.length;
    if (fate.open && !acting.busy && (!listed || isPartlySettled)) await readFate();
    latest = listed ?? latest;
    self.place = latest.place;
  }

  function outcome() {
    if (fate.open) return isSending && "Sending your choice…";
    const isMine = mine.has(fate.closed?.seq);
    // After an outage, what closed it may be this very choice, whose reply was lost.
    const isLate = tried && !tried.seq && !acting.busy && !acting.problem;
    return [
      isLate && h("strong", "Too late. "),
      describe(fate, { task_id, type, isMine }),
      tried?.verb === "cancel" && tried.seq && !isMine && " Then you cancelled the task.",
    ];
  }

  function view(mayDecide) {
    const draft = (name, initial) => remembered([keyOf(entry), name], initial);
    const form = FORMS[type]({ ...entry, ...about, id, detail: about.request?.detail, fate, mine, draft, act, steady });
    return h(
      "article.card",
      { id, key: id, class: fate.open ? isSending && "sending" : "settled", after: steady.after },
      header({ ...latest, until: fate.open && latest.until }, about),
      form.subject,
      input(entry, about),
      h(
        "fieldset",
        { disabled: session.read_only || !mayDecide || !fate.open },
        form.fields,
        h("div.footer", form.footer, h("p.outcome", { role: "status", tabindex: -1 }, outcome())),
      ),
      acting.view(),
    );
  }

  const self = { place: entry.place, view, update, isSettled: () => !fate.open };
  return self;
}

function header({ task_id, type, since, until }, { name, kind, tenant, parent }) {
  const context = [
    name !== kind && h("span", brief(kind, 60)),
    parent && h("span", "for ", h("a", { href: taskHref(parent.task_id) }, brief(parent.name, 80))),
    tenant !== null && h("span", "tenant ", h("b", brief(tenant, 60))),
  ];
  return [
    h(
      "header",
      badge(type),
      h("a", { href: taskHref(task_id) }, brief(name, 120)),
      h("code.muted", brief(task_id, 40)),
      h("span.muted.push", when(since), until && [" · expires ", when(until)]),
    ),
    context.some(Boolean) && h("p.context.muted", context),
  ];
}

function input(entry, { input, has_long_input }) {
  if (has_long_input) {
    return h("p.input.muted", "The task's input is long. ", h("a", { href: taskHref(entry.task_id) }, "See its page"));
  }
  if (input === null) return null;
  const summary = ["The task's input ", h("code", brief(input, 120))];
  return fold("details.input", [keyOf(entry), "input"], summary, () => block(input), entry.type === "stopped");
}
