// Retry and fork. Both can repeat effects, so each first says what it will do.

import { ask, confirm } from "./dialog.js";
import { h } from "./dom.js";
import { brief, taskHref } from "./format.js";
import { get, newKey, taskPath } from "./server.js";
import { attempt, write } from "./writing.js";

const FORK_WARNING =
  "A new task gets this one's past up to that point, and goes on from there. Its steps run for real, with idempotency keys of their own, so their effects happen again. This task is left as it is.";

export const FROM_STEP_WARNING =
  "That step and all after it run again. Those that had finished get new idempotency keys, so their effects happen a second time. Earlier steps do not run again, even if a later one undid them, as a refund undoes a charge.";

/** `barred()` is why this console can do neither, if it cannot. */
export function goingBack(taskId, refreshNow, barred) {
  const work = attempt();
  const readSteps = () => work.run(() => get("ui/task/steps", { task_id: taskId }));

  async function sendRetry(from_step) {
    await work.run(() => write(taskPath(taskId, "retry"), { from_step }));
    refreshNow();
  }

  async function retry({ failure, outcome }) {
    const place = outcome === "cancelled" ? "where it was cancelled" : "where it went wrong";
    const from = failure?.step ? `the step “${brief(failure.step)}”` : place;
    const warning = `It goes on from ${from}, with the code that is deployed now. Earlier steps do not run again, but one that failed may already have had its effect. Failed children that it needs are retried too.`;
    if (await confirm("Retry this task?", warning, "Retry")) await sendRetry(null);
  }

  async function retryFrom(task) {
    const listed = await readSteps();
    if (!listed) return;
    const { steps } = listed;
    if (!steps.length) return work.run(() => Promise.reject(new Error("It has logged no step to go back to.")));
    const step = await choose("Retry from a step", "Go on from", steps, task, listed, FROM_STEP_WARNING, "Retry");
    if (step) await sendRetry(isNamedOnce(step, listed) ? step.name : String(step.op));
  }

  async function sendFork(before_seq) {
    const made = await work.run(() => write(taskPath(taskId, "fork"), { before_seq }, { key: newKey() }));
    if (made) location.hash = taskHref(made.task_id);
  }

  async function fork(task) {
    const listed = await readSteps();
    if (!listed) return;
    const end = task.outcome === "failed" && !task.failure?.step ? [{ label: "its failure", seq: task.seq }] : [];
    const points = [...end, ...listed.steps, { label: "it began", seq: task.known.log_from + 1 }];
    const point = await choose("Fork this task", "Just before", points, task, listed, FORK_WARNING, "Fork");
    if (point) await sendFork(point.seq);
  }

  async function forkBefore(seq) {
    if (await confirm(`Fork before event ${seq.toLocaleString()}?`, FORK_WARNING, "Fork")) await sendFork(seq);
  }

  // Not disabled while busy: a dialog gives the keyboard back to the button that opened it.
  const button = (label, onclick) => !barred() && h("button", { onclick }, label);
  return {
    note: () => barred() && h("span.muted", `It cannot be retried here: ${barred()}.`),
    retryButton: (task) => button("Retry", () => retry(task)),
    retryFromButton: (task) => button("Retry from a step…", () => retryFrom(task)),
    forkButton: (task) => button("Fork…", () => fork(task)),
    forkBeforeButton: (seq) => button("Fork before this event…", () => forkBefore(seq)),
    view: () => work.problem && h("div", { after: reveal }, work.view()),
  };
}

const revealed = new WeakSet();

/** The button may be far down, in the log. */
function reveal(element) {
  if (!revealed.has(element)) element.scrollIntoView({ block: "nearest" });
  revealed.add(element);
}

function isPartial({ steps, is_recent }) {
  return is_recent || steps.length < steps[0]?.total;
}

/** A name reads better in the log than a number, if it can mean only this step. */
function isNamedOnce(step, listed) {
  const alike = listed.steps.filter(({ name }) => name === step.name);
  return alike.length === 1 && !isPartial(listed) && /\D/.test(step.name);
}

/** Resolves to one of `points`, which are newest first, or to null. It starts at the step that failed. */
async function choose(title, label, points, { failure }, listed, warning, yes) {
  let chosen = Math.max(0, failure?.step ? points.findIndex(({ name }) => name === failure.step) : 0);
  const onchange = ({ target }) => {
    chosen = Number(target.value);
  };
  const named = ({ label, op, on, name }) => label ?? `${brief(name, 60)} (${on === "spawn" ? "child" : "step"} ${op})`;
  const options = points.map((point, value) => h("option", { value }, named(point))).reverse();
  const body = () => [
    h("label.field", label, h("select", { value: chosen, onchange }, options)),
    isPartial(listed) && h("p.muted", "Only its latest steps are listed. The command line can name any."),
    h("p", warning),
  ];
  return (await ask({ title, body, yes, danger: true })) ? points[chosen] : null;
}
