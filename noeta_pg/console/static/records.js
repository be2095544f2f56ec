// The raw log, inbox and timers.

import { h, redraw } from "./dom.js";
import { badge, block, brief, clock, senderOf, when } from "./format.js";
import { get, taskPath } from "./server.js";

const PAGE = 100;

export function log(taskId) {
  return numbered({
    length: (task) => task.seq,
    read: (after_seq) => get(taskPath(taskId, "events"), { after_seq, limit: PAGE }),
    draw: ({ seq, at, type, data }) => row(seq, at, type, data, data),
  });
}

export function inbox(taskId) {
  const list = numbered({
    length: (task) => task.inbox_seq,
    read: (after_seq) => get("ui/inbox", { task_id: taskId, after_seq }),
    nothing: "Nothing has been delivered.",
    draw(delivered) {
      const { type, ...fields } = delivered.item;
      const node = row(delivered.seq, delivered.at, type, fields, { ...fields, from: senderOf(delivered) });
      if (!delivered.taken) node.querySelector("strong").after(badge("ready", "unread"));
      return node;
    },
  });

  async function refresh(seen) {
    const unread = list.node.querySelector("[data-seq]:has(.badge)");
    if (unread) {
      for (const { seq, taken } of await get("ui/inbox", { task_id: taskId, after_seq: unread.dataset.seq - 1 })) {
        if (taken) list.node.querySelector(`[data-seq="${seq}"] .badge`)?.remove();
      }
    }
    await list.refresh(seen);
  }

  return { node: list.node, refresh };
}

export function timers() {
  const node = h("div.records");
  const line = ({ name, fire_at, text }) =>
    h("p.timer", h("strong", brief(name)), when(fire_at), h("span.muted", brief(text ?? "")));
  const draw = (timers) => (timers.length ? timers.map(line) : h("p.muted.nothing", "No timer is set."));

  function refresh({ task, timers }) {
    const deadlines = task.arms.flatMap(({ until }) => (until ? { name: "The wait's deadline", fire_at: until } : []));
    redraw(node, [...deadlines, ...timers], draw);
  }

  return { node, refresh };
}

function row(seq, at, type, summary, whole) {
  const open = () => node.children.length === 1 && node.append(block(whole));
  const node = h(
    "details",
    { ontoggle: open, "data-seq": seq },
    h(
      "summary",
      h("span.muted", String(seq)),
      clock(at),
      h("span", h("strong", brief(type, 40))),
      h("code.muted", brief(summary)),
    ),
  );
  return node;
}

/** The last page of a list that is numbered from 1, which grows at its end, and backwards on request. */
function numbered({ length, read, draw, nothing }) {
  const rows = h("div");
  const none = h("p.muted.nothing", nothing);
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
    rows.prepend(...page.map(draw));
    first = from;
    earlier.hidden = first === 0;
  }

  async function refresh({ task }) {
    if (last === null || length(task) > last + PAGE) {
      rows.replaceChildren();
      first = last = Math.max(0, length(task) - PAGE);
    }
    if (length(task) > last) {
      const page = await read(last);
      rows.append(...page.map(draw));
      last = page.at(-1)?.seq ?? last;
    }
    earlier.hidden = first === 0;
    none.hidden = last > 0;
  }

  const earlier = h("button.quiet", { hidden: true, onclick: showEarlier }, "Show earlier");
  return { node: h("div.records", earlier, none, rows), refresh };
}
