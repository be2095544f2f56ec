// The list of tasks.

import { href } from "./address.js";
import { charts } from "./charts.js";
import { h } from "./dom.js";
import { brief, duration, empty, nameOf, taskHref, when } from "./format.js";
import { counted, filters, listing, shortName, table, understood } from "./listing.js";
import { taskBadge } from "./standing.js";

const STATES = ["ready", "running", "waiting", "stopped", "ended", "completed", "failed", "cancelled"];
const SHARED_WITH_FAILURES = ["search", "kind", "queue", "tenant", "since"];
const FILTERS = [...SHARED_WITH_FAILURES, "state", "parent_id", "tree"];
const MOST_PUBLISHED = 3;

export function tasksPage(parameters, refreshNow) {
  const list = listing("ui/tasks", parameters, refreshNow);
  const figures = charts();
  // These come with a link from a task's page. They stay while they are edited, even if emptied.
  const relatives = Object.entries({ parent_id: "Children of", tree: "In the tree of" }).filter(([name]) =>
    parameters.has(name),
  );

  function found() {
    const { tasks, count, more, next } = list.reply;
    if (list.isRefused) return empty("Correct the filter above");
    if (!count && !FILTERS.some((name) => parameters.has(name))) {
      return empty("There are no tasks yet", "Start one with noeta-pg start, or from your application.");
    }
    const amount = count ? `${more ? "More than " : ""}${counted(count, "task")}` : "No task matches";
    const failures = href("failures", Object.fromEntries(SHARED_WITH_FAILURES.map((n) => [n, parameters.get(n)])));
    return [
      h(
        "div.tally",
        h("p", { role: "status" }, h("strong", amount), understood(list.reply.understood)),
        count > 0 && parameters.get("state") === "failed" && h("a", { href: failures }, "Group by error, and retry"),
      ),
      tasks.length > 0 && rows(tasks, list),
      h(
        "p.paging",
        parameters.has("cursor") && h("a.button", { href: list.link() }, "Newest"),
        next && h("a.button", { href: list.link({ cursor: next }) }, "Older"),
      ),
    ];
  }

  return {
    title: () => "Tasks",
    refresh: () => list.refresh().then(() => void figures.refresh()),
    view: () => [
      h("div.heading", h("h1", "Tasks")),
      figures.view(),
      filters(
        list.input("search", "Search", "Part of an id, or a label: customer=acme"),
        list.select("state", "State", [["", "Any"], ...STATES.map((state) => [state, state])]),
        list.choice("kind", "Kind"),
        list.choice("queue", "Queue"),
        list.choice("tenant", "Tenant"),
        list.input("since", "Since", "02:00, or 2h"),
        relatives.map(([name, label]) => list.input(name, label, "A task's id")),
      ),
      list.results(found()),
    ],
  };
}

function rows(tasks, list) {
  const took = (task) => task.ended_at && duration(Date.parse(task.ended_at) - Date.parse(task.created_at));
  const tenant = ({ tenant }) => tenant && h("a", { href: list.link({ tenant }) }, shortName(tenant));
  const columns = [
    { label: "Task", class: "bare", cell: taskLink },
    { label: "State", class: "tight", cell: (task) => taskBadge(task, task.now) },
    tasks.some((task) => progress(task)) && { label: "Progress", cell: progress },
    tasks.some((task) => task.tenant) && { label: "Tenant", cell: tenant },
    { label: "Queue", cell: (task) => shortName(task.queue) },
    { label: "Started", class: "tight", cell: (task) => when(task.created_at) },
    { label: "Took", class: "tight", cell: took },
  ];
  return table("Tasks", columns, tasks, (task) => task.task_id);
}

function taskLink(task) {
  return [h("a.subject", { href: taskHref(task.task_id) }, nameOf(task)), h("code.muted", brief(task.task_id, 60))];
}

/** The first few values that a task has published. The server leaves out a large object. */
function progress({ published }) {
  if (published === null) return h("small.muted", "Too long to list");
  const values = Object.entries(published).map(([name, value]) => `${brief(name, 20)} ${brief(value, 30)}`);
  const left = values.length - MOST_PUBLISHED;
  if (left > 0) values.splice(MOST_PUBLISHED, left, `${left} more`);
  return values.length > 0 && h("small", values.join(" · "));
}
