// The list of tasks. Its filters live in the address, so that a link shares them.

import { charts } from "./charts.js";
import { empty, h, redraw } from "./dom.js";
import { badge, brief, duration, nameOf, stateOf, taskHref, when } from "./format.js";
import { get } from "./server.js";

const STATES = {
  "": {},
  ...Object.fromEntries(["ready", "running", "waiting"].map((status) => [status, { status }])),
  stopped: { stopped: true },
  ...Object.fromEntries(["completed", "failed", "cancelled"].map((outcome) => [outcome, { outcome }])),
};

export function tasksPage(parameters, refreshNow) {
  document.title = "Tasks · noeta";
  const figures = charts();
  const results = h("div", h("p.muted", "Loading…"));
  let typing = null;
  let rest = { query: null, until: 0 };

  function change(name, value) {
    parameters.delete("cursor");
    if (value) parameters.set(name, value);
    else parameters.delete(name);
    history.replaceState(null, "", `#/tasks?${parameters}`);
    clearTimeout(typing);
    typing = setTimeout(refreshNow, 200);
  }

  const field = (name, label) =>
    h("input", {
      type: "search",
      name,
      placeholder: label,
      "aria-label": label,
      value: parameters.get(name),
      oninput: (event) => change(name, event.target.value.trim()),
    });
  const state = h(
    "select",
    { "aria-label": "State", onchange: () => change("state", state.value) },
    Object.keys(STATES).map((value) =>
      h("option", { value, selected: value === parameters.get("state") }, value || "Any state"),
    ),
  );
  const filters = h(
    "div.filters",
    { role: "search" },
    field("search", "Search ids, kinds and labels"),
    state,
    field("kind", "Kind"),
    field("queue", "Queue"),
    parameters.has("parent_id") && field("parent_id", "Parent"),
  );

  async function list() {
    // A search that reads every task is not repeated at each hint.
    const query = String(parameters);
    if (query === rest.query && performance.now() < rest.until) return;
    const began = performance.now();
    const { state, ...given } = Object.fromEntries(parameters);
    const page = await get("api/tasks", { ...given, ...STATES[state], limit: 50 });
    rest = { query, until: began + Math.max(1000, 20 * (performance.now() - began)) };
    redraw(results, [page, parameters.size], () => table(page, parameters));
  }

  return {
    node: h("div", h("div.heading", h("h1", "Tasks")), figures.node, filters, results),
    refresh: () => list().then(() => figures.refresh()),
  };
}

function table({ tasks, next }, parameters) {
  if (!tasks.length) {
    return parameters.size
      ? empty("No task matches", "Try fewer filters.")
      : empty("There are no tasks yet", "Start one with noeta-pg start, or from your application.");
  }
  const older = new URLSearchParams({ ...Object.fromEntries(parameters), cursor: next });
  return [
    h(
      "table.tasks",
      h(
        "thead",
        h(
          "tr",
          ["Task", "State", "Queue", "Started", "Took"].map((label) => h("th", label)),
        ),
      ),
      h(
        "tbody",
        tasks.map((task) =>
          h(
            "tr",
            h("td", h("a", { href: taskHref(task.task_id) }, nameOf(task)), h("code.muted", brief(task.task_id, 60))),
            h("td", badge(stateOf(task))),
            h("td", brief(task.queue, 30)),
            h("td", when(task.created_at)),
            h("td", task.ended_at && duration(Date.parse(task.ended_at) - Date.parse(task.created_at))),
          ),
        ),
      ),
    ),
    next && h("p.more", h("a.button", { href: `#/tasks?${older}` }, "Older")),
  ];
}
