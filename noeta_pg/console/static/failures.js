// Failed tasks, grouped by what went wrong. One group can be opened, to choose among its tasks.

import { h, render } from "./dom.js";
import { tracebackOf } from "./failure.js";
import { block, brief, empty, facts, taskHref, when } from "./format.js";
import { counted, filters, listing, pager, shortName, table, understood } from "./listing.js";
import { fold } from "./memory.js";
import { retrying } from "./retrying.js";
import { get, taskPath } from "./server.js";

const MOST_KINDS = 3;

export function failuresPage(parameters, refreshNow) {
  const list = listing("ui/failures", parameters, refreshNow, 3000);
  const example = examples();
  /** Each chosen task's id, and the seq that it had then. */
  const chosen = new Map();
  const retry = retrying(() => {
    chosen.clear();
    list.readAgain();
  });
  const mayRetry = (group) => !list.reply.barred && !group.latest.is_child;
  const retryButton = (group, tasks, label) =>
    h(
      "button",
      { disabled: retry.busy || !tasks.length, onclick: () => retry.run(tasks, titleOf(group), group.latest.is_child) },
      label,
    );

  function card(group) {
    const { key, latest, tasks, roots, kinds, messages } = group;
    const others = kinds.length > MOST_KINDS ? ` and ${counted(kinds.length - MOST_KINDS, "other kind")}` : "";
    const named = kinds.slice(0, MOST_KINDS).map((kind) => brief(kind, 40));
    return h(
      "section.card.failure-group",
      { key, "aria-label": titleOf(group) },
      h(
        "header",
        h("h2", titleOf(group)),
        h("strong.push", counted(tasks.length, latest.is_child ? "child task" : "task")),
      ),
      h("code.message", messageOf(latest)),
      h(
        "small.muted",
        `${named.join(", ")}${others} · `,
        tasks.length > 1 ? ["first ", when(group.first_at), ", last ", when(latest.ended_at)] : when(latest.ended_at),
        messages > 1 && ` · the latest of ${messages.toLocaleString()} different messages`,
      ),
      fold("details", ["failure", key], "An example's input and traceback", () => example(group)),
      latest.is_child &&
        h(
          "p.muted",
          `A child is retried with its root, ${roots.length ? "if that failed too" : "and none of these has failed"}.`,
        ),
      h(
        "div.actions",
        mayRetry(group) &&
          retryButton(group, tasks, tasks.length > 1 ? `Retry all ${tasks.length.toLocaleString()}` : "Retry"),
        roots.length > 0 &&
          !list.reply.barred &&
          retryButton(group, roots, `Retry ${counted(roots.length, "failed root")}`),
        !parameters.has("group") && h("a.button", { href: list.link({ group: key }) }, "List the tasks"),
      ),
    );
  }

  function members(group) {
    const { rows } = list.reply;
    const choose = (some, checked) => {
      for (const { task_id, seq } of some) checked ? chosen.set(task_id, seq) : chosen.delete(task_id);
    };
    const box = (label, some) =>
      h("input", {
        type: "checkbox",
        "aria-label": label,
        checked: some.every((row) => chosen.has(row.task_id)),
        onchange: ({ target }) => choose(some, target.checked),
      });
    const link = (id) => h("a.subject", { href: taskHref(id) }, brief(id, 60));
    const task = (row) => [mayRetry(group) && box(`Select ${brief(row.task_id, 60)}`, [row]), link(row.task_id)];
    const columns = [
      { label: "Task", class: "bare", cell: task },
      group.latest.is_child && { label: "Root", cell: (row) => link(row.root_id) },
      { label: "Message", cell: (row) => h("code", brief(messageOf(row), 100)) },
      rows.some((row) => row.tenant) && { label: "Tenant", cell: (row) => row.tenant && shortName(row.tenant) },
      { label: "Failed", class: "tight", cell: (row) => when(row.ended_at) },
    ];
    // One that a filter has since hidden, or that no longer fails in this way, is not among those shown.
    const listed = new Set(group.tasks.map(([id]) => id));
    const selection = [...chosen].filter(([id]) => listed.has(id));
    return [
      mayRetry(group) &&
        h(
          "div.tally",
          h("label.choose", box(null, rows), `Select the ${rows.length} below`),
          retryButton(group, selection, `Retry ${selection.length} selected`),
        ),
      table("Failed tasks", columns, rows, (row) => row.task_id),
    ];
  }

  function found() {
    const { groups, count, read, more, barred } = list.reply;
    if (list.isRefused) return empty("Correct the filter above");
    const amount = count
      ? `${more && count === read ? "More than " : ""}${counted(count, "failed task")}`
      : "No failed task";
    return [
      h(
        "div.tally",
        h("p", { role: "status" }, h("strong", amount), understood(list.reply.understood)),
        more &&
          h(
            "p",
            `Only the latest ${read.toLocaleString()} failures are read. Retry those, or filter, to reach the rest.`,
          ),
        parameters.has("group") && h("a", { href: list.link({ group: null }) }, "All groups"),
      ),
      count > 0 && barred && h("p.muted", `They cannot be retried here, since ${barred}.`),
      groups.map(card),
      parameters.has("group") && (groups.length ? members(groups[0]) : empty("No task is left in this group")),
      pager(list),
    ];
  }

  const steps = () => [...new Set(list.reply.groups.map(({ latest }) => latest.step).filter(Boolean))];
  return {
    title: () => "Failures",
    refresh: list.refresh,
    view: () => [
      h("div.heading", h("h1", "Failures")),
      filters(
        list.input("search", "Search", "Part of an id, or a label: customer=acme"),
        list.input("error", "Error", "Any words"),
        list.input("step", "Step", "Any", steps()),
        list.input("since", "Since", "02:00, or 2h"),
        list.choice("kind", "Kind"),
        list.choice("queue", "Queue"),
        list.choice("tenant", "Tenant"),
      ),
      retry.view(),
      list.results(found()),
    ],
  };
}

function titleOf({ latest: { type, step } }) {
  return `${brief(type ?? "Error", 100)}${step === null ? "" : ` in step ${brief(step, 100)}`}`;
}

function messageOf({ message, is_cut }) {
  return message ? brief(`${message}${is_cut ? "…" : ""}`, 400) : "(no message)";
}

/** Each group's example is read once, when it is opened, and stays while newer failures come in. */
function examples() {
  const known = new Map();

  async function load(key, id) {
    known.set(key, {});
    known.set(
      key,
      await get(taskPath(id)).then(
        (task) => ({ task }),
        ({ message }) => ({ problem: message }),
      ),
    );
    render();
  }

  return ({ key, latest }) => {
    if (!known.has(key)) load(key, latest.task_id);
    const { task, problem } = known.get(key);
    if (problem) return h("p.problem", problem, " ", h("button", { onclick: () => known.delete(key) }, "Read again"));
    if (!task) return h("p.muted", "Loading…");
    const { traceback } = task.error ?? {};
    return facts([
      ["Task", h("a", { href: taskHref(task.task_id) }, brief(task.task_id, 100))],
      ["Input", block(task.input)],
      typeof traceback === "string"
        ? ["Traceback", tracebackOf(traceback, [task.task_id, task.seq])]
        : ["Error", block(task.error ?? "It has been retried meanwhile.")],
    ]);
  };
}
