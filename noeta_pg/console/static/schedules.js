// The schedules, with the means to pause, resume and run each.

import { href } from "./address.js";
import { confirm } from "./dialog.js";
import { h } from "./dom.js";
import { badge, brief, empty, stateOf, taskHref, when } from "./format.js";
import { counted, filters, listing, pager, shortName, table } from "./listing.js";
import { attempt, write } from "./writing.js";

const STATES = [["", "Any"], ...["active", "paused", "failing"].map((state) => [state, state])];
const LATE_MS = 60_000;

export function schedulesPage(parameters, refreshNow) {
  const list = listing("ui/schedules", parameters, refreshNow);
  /** By schedule: the work of its buttons, and what the last "Run now" came to. */
  const controls = new Map();

  function buttons(schedule) {
    if (!controls.has(keyOf(schedule))) controls.set(keyOf(schedule), { work: attempt(), run: null });
    const control = controls.get(keyOf(schedule));
    const { name, tenant, paused, kind, last_task_id } = schedule;
    const act = (work) => () => control.work.run(work).then(list.readAgain);

    async function toggle() {
      const warning = "Runs that fall due while it is paused are never caught up.";
      if (!paused && !(await confirm(`Pause ${titleOf(schedule)}?`, warning, "Pause"))) return;
      await write("api/pause_schedule", { name, tenant, paused: !paused });
    }

    async function runNow() {
      const warning = `This starts a task of the kind ${brief(kind, 100)}. The next run keeps its time.`;
      if (!(await confirm(`Run ${titleOf(schedule)} now?`, warning, "Run now"))) return;
      control.run = null;
      const { task_id } = await write("api/run_schedule", { name, tenant });
      control.run = { task_id, isNew: task_id !== last_task_id };
    }

    const { run, work } = control;
    const link = (words) => h("a", { href: taskHref(run.task_id) }, words);
    return [
      h(
        "div.actions",
        h("button", { onclick: act(toggle) }, paused ? "Resume" : "Pause"),
        h("button", { onclick: act(runNow) }, "Run now"),
      ),
      h(
        "small",
        { role: "status" },
        run && (run.isNew ? link("A run has started.") : ["Not started: ", link("the last run"), " has not ended."]),
      ),
      work.view(),
    ];
  }

  function found() {
    const { schedules, page, barred } = list.reply;
    if (list.isRefused) return empty("Correct the filter above");
    if (!page.total) {
      return ["search", "state", "tenant"].some((name) => parameters.has(name))
        ? empty("No schedule matches", "Try fewer filters.")
        : empty("There are no schedules", "Your application sets them, with app.schedule or client.schedule.");
    }
    const tenant = ({ tenant }) => tenant && h("a", { href: list.link({ tenant }) }, shortName(tenant));
    const columns = [
      { label: "Schedule", class: "bare", cell: subject },
      schedules.some((each) => each.tenant) && { label: "Tenant", cell: tenant },
      { label: "When", cell: ({ cron, timezone }) => [h("code", brief(cron, 80)), h("small.muted", brief(timezone))] },
      { label: "Next run", cell: nextRun },
      { label: "Last run", cell: lastRun },
      !barred && { label: "Actions", class: "bare", cell: buttons },
    ];
    return [
      h("div.tally", h("p", { role: "status" }, h("strong", counted(page.total, "schedule")))),
      barred && h("p.muted", `They cannot be paused or run here, since ${barred}.`),
      table("Schedules", columns, schedules, keyOf),
      pager(list),
    ];
  }

  return {
    title: () => "Schedules",
    refresh: list.refresh,
    view: () => [
      h("div.heading", h("h1", "Schedules")),
      filters(
        list.input("search", "Search", "Part of a name, a kind or a tenant"),
        list.select("state", "State", STATES),
        list.choice("tenant", "Tenant"),
      ),
      list.results(found()),
    ],
  };
}

function keyOf({ tenant, name }) {
  return JSON.stringify([tenant, name]);
}

function titleOf({ tenant, name }) {
  return `${brief(name, 100)}${tenant ? ` of ${brief(tenant, 100)}` : ""}`;
}

function subject({ name, tenant, kind, queue, error }) {
  const runs = href("tasks", { search: JSON.stringify({ schedule: name }), tenant });
  return [
    h("a.subject", { href: runs, title: "Its runs" }, brief(name, 80)),
    h("small.muted", `${brief(kind, 40)}, in queue ${brief(queue, 30)}`),
    error && h("small.problem", `Cannot start: ${brief(error, 300)}`),
  ];
}

function nextRun({ paused, next_run_at, changed_by, timezone }) {
  const who = changed_by.on_behalf_of ?? `database role ${changed_by.sender?.role}`;
  if (paused) return [badge("waiting", "paused"), h("small.muted", `last changed by ${brief(who, 60)}`)];
  if (!next_run_at) return h("span.muted", "never");
  const isLate = Date.now() - Date.parse(next_run_at) > LATE_MS;
  return [
    when(next_run_at),
    h("small.muted", wallClock(next_run_at, timezone)),
    isLate && h("small.problem", "Overdue: it waits for a worker, or for the last run to end."),
  ];
}

/** As the schedule's own zone has it. Postgres knows some zones that a browser does not. */
function wallClock(moment, timeZone) {
  const style = { month: "short", day: "numeric", hour: "numeric", minute: "2-digit", timeZoneName: "short" };
  try {
    return new Date(moment).toLocaleString([], { ...style, timeZone });
  } catch {
    return new Date(moment).toLocaleString([], style);
  }
}

function lastRun({ last_run, last_run_at, last_task_id }) {
  if (!last_task_id) return h("span.muted", "none yet");
  if (!last_run) return [when(last_run_at), h("small.muted", "since deleted")];
  return h("a", { href: taskHref(last_task_id) }, badge(stateOf(last_run)), " ", when(last_run_at));
}
