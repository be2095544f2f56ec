// The raw log, inbox and timers.

import { h } from "./dom.js";
import { tracebackOf } from "./failure.js";
import { badge, block, brief, clock, senderOf, when } from "./format.js";
import { fold } from "./memory.js";
import { get, parse, taskPath } from "./server.js";
import { attempt } from "./writing.js";

const PAGE = 100;

const count = (number) => number.toLocaleString();

export function log(taskId, parameters, go, back) {
  return numbered(taskId, parameters, go, {
    noun: "event",
    parameter: "seq",
    length: ({ task }) => task.seq,
    read: (after_seq) => get("ui/task/log", { task_id: taskId, after_seq }),
    readWhole: async (seq) => (await get(taskPath(taskId, "events"), { after_seq: seq - 1, limit: 1 }))[0]?.data,
    below: ({ seq }, data) => [
      typeof data?.error?.traceback === "string" && tracebackOf(data.error.traceback, [taskId, "log", seq]),
      seq > 1 && h("div.actions", back.forkBeforeButton(seq)),
    ],
  });
}

export function inbox(taskId, parameters, go) {
  return numbered(taskId, parameters, go, {
    noun: "item",
    parameter: "item",
    length: ({ inbox_seq }) => inbox_seq,
    read: (after_seq) => get("ui/task/inbox", { task_id: taskId, after_seq }),
    readWhole: (seq) => get("ui/task/item", { task_id: taskId, seq }),
    below: ({ sender }, item) => h("p.muted", `From ${senderOf({ item, sender })}`),
  });
}

export function timers() {
  const line = ({ name, fire_at, text }) =>
    h("p.timer", h("strong", brief(name)), when(fire_at), h("span.muted", brief(text ?? "")));

  function view({ task, timers }) {
    const deadlines = task.arms.flatMap(({ until }) => (until ? { name: "The wait's deadline", fire_at: until } : []));
    const all = [...deadlines, ...timers];
    const unlisted = timers[0]?.total - timers.length;
    return h(
      "div.records",
      all.length ? all.map(line) : h("p.muted.nothing", "No timer is set."),
      unlisted > 0 && h("p.muted", `${count(unlisted)} later timers are not shown.`),
    );
  }

  return { refresh() {}, view };
}

/** A page of a list that is numbered from 1. The address says where it begins. If not, it follows the list's end. */
function numbered(taskId, parameters, go, { noun, parameter, length, read, readWhole, below }) {
  const [jumping, opening] = [attempt(), attempt()];
  const wholes = new Map();
  let page = null;

  const show = (seq) => go({ [parameter]: seq });

  async function refresh(seen) {
    const total = length(seen);
    const asked = Number(parameters.get(parameter)?.match(/^\d+$/)?.[0] ?? Number.NaN);
    const from = Math.max(1, Number.isNaN(asked) ? total - PAGE + 1 : Math.min(asked, total));
    const isComplete = page?.from === from && (page.rows.length === PAGE || page.total === total);
    const rows = isComplete && !page.rows.some(isUnread) ? page.rows : await read(from - 1);
    page = { from, asked, total, rows };
  }

  function jump(event) {
    event.preventDefault();
    const typed = event.target.elements.seq.value.normalize("NFKC").trim();
    const seq = /^#?\d+([\s,.'’_]\d{3})*$/.test(typed) ? Number(typed.replace(/\D/g, "")) : 0;
    return jumping.run(() => {
      if (seq < 1 || seq > page.total) throw new Error(`Give a number from 1 to ${count(page.total)}.`);
      show(seq);
    });
  }

  function pager({ from, asked, total, rows }) {
    const [first, last] = [rows[0]?.seq ?? from, rows.at(-1)?.seq ?? total];
    // What came before a restart may have been pruned, and then only the start is earlier.
    const earlier = first > from ? 1 : Math.max(1, from - PAGE);
    const move = (label, seq, isThere) =>
      h("button", { "aria-disabled": isThere && "true", onclick: () => isThere || show(seq) }, label);
    const field = { name: "seq", inputmode: "numeric", autocomplete: "off", placeholder: `Go to ${noun}` };
    return h(
      "div.stepper",
      h("span.muted", `${count(first)} to ${count(last)} of ${count(total)}`),
      h(
        "form.actions",
        { onsubmit: jump },
        h("input", { ...field, "aria-label": field.placeholder }),
        h("button", "Go"),
      ),
      h(
        "div.actions",
        move("Start", 1, from === 1),
        move("Earlier", earlier, from === 1),
        move("Later", last + 1, last >= total),
        move("End", null, Number.isNaN(asked)),
      ),
    );
  }

  function contents(record) {
    const { seq, is_whole } = record;
    const data = wholes.has(seq) ? wholes.get(seq) : parse(record.data);
    const onclick = () => opening.run(async () => wholes.set(seq, await readWhole(seq)));
    const rest = !is_whole &&
      !wholes.has(seq) && [h("button.rest", { onclick }, "Cut short. Load all of it"), opening.view()];
    return h("div.contents", block(data), rest, below(record, data));
  }

  function row(record, index, rows) {
    const { seq, at, type, gist } = record;
    const pruned = seq - (rows[index - 1]?.seq ?? page.from - 1) - 1;
    const name = h("span", h("strong", brief(type, 40)), isUnread(record) && badge("ready", "unread"));
    const summary = [h("span.muted", seq), clock(at), name, h("code.muted", gist)];
    return h(
      "div",
      { key: seq },
      pruned > 0 && h("p.muted", `${count(pruned)} before this ${pruned === 1 ? "was" : "were"} pruned.`),
      fold("details.record", [noun, taskId, seq], summary, () => contents(record)),
    );
  }

  function view() {
    if (!page) return h("p.muted.nothing", "Loading…");
    if (!page.rows.length && page.from === 1)
      return h("p.muted.nothing", page.total ? "All was pruned." : "Nothing has been delivered.");
    const isPaged = page.total > PAGE || page.from > 1;
    return h("div.records", isPaged && [pager(page), jumping.view()], page.rows.map(row));
  }

  return { refresh, view };
}

function isUnread({ taken }) {
  return taken === false;
}
