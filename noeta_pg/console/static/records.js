// The raw log, inbox and timers.

import { h } from "./dom.js";
import { badge, block, brief, clock, senderOf, when } from "./format.js";
import { fold } from "./memory.js";
import { get, taskPath } from "./server.js";

const PAGE = 100;

export function log(taskId) {
  return numbered({
    length: (task) => task.seq,
    read: (after_seq) => get(taskPath(taskId, "events"), { after_seq, limit: PAGE }),
    draw: ({ seq, at, type, data }) => row(["event", taskId, seq], { seq, at, type }, data, data),
  });
}

export function inbox(taskId) {
  const list = numbered({
    length: (task) => task.inbox_seq,
    read: (after_seq) => get("ui/inbox", { task_id: taskId, after_seq }),
    nothing: "Nothing has been delivered.",
    draw(delivered) {
      const { type, ...fields } = delivered.item;
      const mark = !delivered.taken && badge("ready", "unread");
      const whole = { ...fields, from: senderOf(delivered) };
      return row(["item", taskId, delivered.seq], { ...delivered, type, mark }, fields, whole);
    },
  });

  async function refresh(seen) {
    const unread = list.rows().find(({ taken }) => !taken);
    for (const { seq, taken } of unread ? await get("ui/inbox", { task_id: taskId, after_seq: unread.seq - 1 }) : []) {
      Object.assign(list.rows().find((each) => each.seq === seq) ?? {}, { taken });
    }
    await list.refresh(seen);
  }

  return { refresh, view: list.view };
}

export function timers() {
  const line = ({ name, fire_at, text }) =>
    h("p.timer", h("strong", brief(name)), when(fire_at), h("span.muted", brief(text ?? "")));

  function view({ task, timers }) {
    const deadlines = task.arms.flatMap(({ until }) => (until ? { name: "The wait's deadline", fire_at: until } : []));
    const all = [...deadlines, ...timers];
    return h("div.records", all.length ? all.map(line) : h("p.muted.nothing", "No timer is set."));
  }

  return { refresh() {}, view };
}

function row(key, { seq, at, type, mark }, summary, whole) {
  const name = h("span", h("strong", brief(type, 40)), mark);
  return fold("details", key, [h("span.muted", seq), clock(at), name, h("code.muted", brief(summary))], () =>
    block(whole),
  );
}

/** The last page of a list that is numbered from 1, which grows at its end, and backwards on request. */
function numbered({ length, read, draw, nothing }) {
  let rows = [];
  let first = null;
  let last = null;

  async function showEarlier() {
    const before = first;
    const readFrom = async (after) => (await read(after)).filter(({ seq }) => seq <= before);
    let from = Math.max(0, before - PAGE);
    let page;
    try {
      page = await readFrom(from);
      // What came before a restart has been pruned, so skip to the little that is left of it.
      const left = page.length || from === 0 ? null : await readFrom(0);
      if (left && left.length < PAGE) [from, page] = [0, left];
    } catch {
      return; // The page's own refresh reports the trouble.
    }
    if (first !== before) return;
    rows.unshift(...page);
    first = from;
  }

  async function refresh({ task }) {
    if (last === null || length(task) > last + PAGE) {
      rows = [];
      first = last = Math.max(0, length(task) - PAGE);
    }
    if (length(task) > last) {
      const page = await read(last);
      rows.push(...page);
      last = page.at(-1)?.seq ?? last;
    }
  }

  const view = () =>
    h(
      "div.records",
      first > 0 && h("button.quiet", { onclick: showEarlier }, "Show earlier"),
      last === 0 && h("p.muted.nothing", nothing),
      rows.map(draw),
    );
  return { refresh, view, rows: () => rows };
}
