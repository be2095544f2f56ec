// The list of tasks. Its filters live in the address, so that a link shares them.

import { amend } from "./address.js";
import { charts } from "./charts.js";
import { h } from "./dom.js";
import { badge, brief, duration, empty, nameOf, stateOf, taskHref, when } from "./format.js";
import { get } from "./server.js";

const STATES = {
  "": {},
  ...Object.fromEntries(["ready", "running", "waiting"].map((status) => [status, { status }])),
  stopped: { stopped: true },
  ...Object.fromEntries(["completed", "failed", "cancelled"].map((outcome) => [outcome, { outcome }])),
};

export function tasksPage(parameters, refreshNow) {
  const figures = charts();
  let page = null;
  let typing = null;
  let rest = { query: null, until: 0 };

  function change(name, value) {
    amend(parameters, { cursor: null, [name]: value });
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
      oninput: (event) => change(name, event.target.value),
    });
  const state = () =>
    h(
      "select",
      {
        "aria-label": "State",
        value: parameters.get("state") ?? "",
        onchange: ({ target }) => change("state", target.value),
      },
      Object.keys(STATES).map((value) => h("option", { value }, value || "Any state")),
    );
  const filters = () =>
    h(
      "div.filters",
      { role: "search" },
      field("search", "Search ids, kinds and labels"),
      state(),
      field("kind", "Kind"),
      field("queue", "Queue"),
      parameters.has("parent_id") && field("parent_id", "Parent"),
    );

  async function list() {
    // A search that reads every task is not repeated at each hint.
    const query = String(parameters);
    if (query === rest.query && performance.now() < rest.until) return;
    const began = performance.now();
    const { state, ...given } = Object.fromEntries([...parameters].map(([name, value]) => [name, value.trim()]));
    page = await get("api/tasks", { ...given, ...STATES[state], limit: 50 });
    rest = { query, until: began + Math.max(1000, 20 * (performance.now() - began)) };
  }

  return {
    title: () => "Tasks",
    view: () => [h("div.heading", h("h1", "Tasks")), figures.view(), filters(), table(page, parameters)],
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
            { key: task.task_id },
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
