// Retries many tasks, and says what became of each.

import { ask, confirm } from "./dialog.js";
import { focus, h, render } from "./dom.js";
import { brief, taskHref } from "./format.js";
import { FROM_STEP_WARNING } from "./going-back.js";
import { counted } from "./listing.js";
import { write } from "./writing.js";

/** The most that the server takes at once. */
const BATCH = 100;
/** The code of the refusals that naming a step may overcome, as when a saga has undone its earlier steps. */
const AS_ASKED = "22023";

export function retrying(finished) {
  let report = null;

  /** `tasks` are pairs of an id and a seq, as they were shown. No task that fails later is among them. */
  async function run(tasks, cause, inChildren) {
    const amount = counted(tasks.length, "task");
    const warning = [
      h("p", "The error was ", h("strong", cause), inChildren && " in a child", "."),
      h(
        "p",
        "Each goes on from where it failed, so what that step did before failing may be done twice. That cannot be taken back.",
      ),
    ];
    if (await confirm(`Retry ${amount}?`, warning, `Retry ${amount}`)) await send(tasks, cause);
  }

  async function runFromStep(tasks, cause) {
    const amount = counted(tasks.length, "task");
    let step = "";
    const oninput = ({ target }) => {
      step = target.value;
    };
    const body = () => [
      h("p", FROM_STEP_WARNING),
      h("label.field", "The step's name", h("input", { oninput, required: true, pattern: ".*\\S.*" })),
    ];
    const question = { title: `Retry ${amount} from a step?`, body, yes: `Retry ${amount}`, danger: true };
    if (await ask(question)) await send(tasks, cause, step.trim());
  }

  async function send(tasks, cause, from_step = null) {
    report = { cause, tasks, sent: 0, refusals: [], busy: true };
    focus(".retry-report");
    try {
      while (report.sent < tasks.length) {
        const batch = tasks.slice(report.sent, report.sent + BATCH);
        report.refusals.push(...(await write("ui/retry_shown", { tasks: Object.fromEntries(batch), from_step })));
        report.sent += batch.length;
        render();
      }
    } catch (error) {
      report.error = error;
    }
    report.busy = false;
    focus(".retry-report");
    finished();
  }

  function view() {
    if (!report) return null;
    const { cause, tasks, sent, refusals, busy, error } = report;
    const total = tasks.length;
    const curable = new Set(refusals.filter(({ code }) => code === AS_ASKED).map(({ task_id }) => task_id));
    const fromStep = () =>
      runFromStep(
        tasks.filter(([id]) => curable.has(id)),
        cause,
      );
    const done = `${(sent - refusals.length).toLocaleString()} of ${counted(total, "task")}`;
    const inDoubt = error?.isOutage ? Math.min(BATCH, total - sent) : 0;
    const unsent = total - sent - inDoubt;
    const refusal = ({ task_id, error }) =>
      h("li", h("a", { href: taskHref(task_id) }, brief(task_id, 100)), `: ${brief(error, 600)}`);
    return h(
      "section.card.retry-report",
      { tabindex: -1, "aria-label": "Retry", "aria-live": "polite" },
      h("header", h("h2", busy ? `Retrying: ${done} so far` : `Retried ${done}`), h("span.muted", cause)),
      error &&
        h(
          "p.problem",
          brief(error.message, 600),
          inDoubt > 0 && ` ${counted(inDoubt, "task")} may or may not have been retried.`,
          unsent > 0 && ` Nothing was done to ${counted(unsent, "task")}.`,
        ),
      refusals.length > 0 && [
        h("p.problem", `${refusals.length.toLocaleString()} refused:`),
        h("ul", { tabindex: 0 }, refusals.map(refusal)),
      ],
      !busy &&
        curable.size > 0 &&
        h("div.actions", h("button", { onclick: fromStep }, `Retry ${curable.size.toLocaleString()} from a step…`)),
    );
  }

  return {
    run,
    view,
    get busy() {
      return Boolean(report?.busy);
    },
  };
}
