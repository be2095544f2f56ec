// Queue depth and throughput.

import { h } from "./dom.js";
import { brief } from "./format.js";
import { get } from "./server.js";

export function charts() {
  let figures = null;

  async function refresh() {
    figures = await get("ui/charts");
  }

  const view = () =>
    h("div.charts", h("section.card", drawDepth(figures.queues)), h("section.card", drawRate(figures.minutes)));
  return { refresh, view };
}

export function legend(...entries) {
  return h(
    "p.legend.muted",
    entries.map(([state, label]) => h("span", h("i", { "data-state": state }), label ?? state)),
  );
}

function drawDepth(queues) {
  const deepest = Math.max(1, ...queues.map(({ ready, running }) => ready + running));
  const part = (state, count) =>
    count > 0 && h("i", { "data-state": state, style: { width: `${(100 * count) / deepest}%` } });
  return [
    h("header", h("h2", "Queue depth"), legend(["ready"], ["running"])),
    queues.length
      ? queues.map(({ queue, ready, running, waiting }) =>
          h(
            "div.queue",
            h("a", { href: `#/tasks?${new URLSearchParams({ queue })}` }, brief(queue, 30)),
            h(
              "small.muted",
              Object.entries({ ready, running, waiting })
                .map(([state, n]) => `${n.toLocaleString()} ${state}`)
                .join(" · "),
            ),
            h("div.bar", part("ready", ready), part("running", running)),
          ),
        )
      : h("p.muted", "No queue has a task."),
  ];
}

function drawRate(minutes) {
  const most = Math.max(1, ...minutes.flatMap(({ started, ended }) => [started, ended]));
  const total = (key) => minutes.reduce((sum, minute) => sum + minute[key], 0).toLocaleString();
  const column = (state, count) =>
    h("i", { "data-state": state, style: { height: count ? `max(2px, ${(100 * count) / most}%)` : 0 } });
  const pair = ({ minute, started, ended }) => {
    const time = new Date(minute).toLocaleTimeString([], { timeStyle: "short" });
    const title = `${time}: ${started} started, ${ended} ended`;
    return h("span", { title }, column("ready", started), column("completed", ended));
  };
  return [
    h(
      "header",
      h("h2", "Tasks a minute"),
      legend(["ready", `${total("started")} started`], ["completed", `${total("ended")} ended`]),
    ),
    h(
      "div.columns",
      { role: "img", "aria-label": `The last hour, with at most ${most} a minute` },
      h("small.muted", most.toLocaleString()),
      minutes.map(pair),
    ),
    h("div.axis.muted", h("small", "an hour ago"), h("small", "now")),
  ];
}
