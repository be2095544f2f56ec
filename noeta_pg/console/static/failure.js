// Why a task failed or was cancelled, with the means to go on.

import { href } from "./address.js";
import { h } from "./dom.js";
import { block, brief, facts, prose, text } from "./format.js";
import { fold } from "./memory.js";
import { cancelledBy, idLink, taskLink } from "./standing.js";

/** A frame of a Python traceback, with the lines that quote its source. */
const FRAME = /^([ |+]*File ".*", line \d+.*\n(?:[ |]* {4}(?![ |+]*File ").*\n)*)/m;
const IN_LIBRARY = /^[ |+]*File "(?:<|.*[/\\](?:site-packages|dist-packages|noeta_pg|lib[/\\]python[\d.]+)[/\\])/;
const IN_NOETA = /^[ |+]*File ".*[/\\]noeta_pg[/\\]/;

export function failure({ task, whole, kin, ancestors }, back, isChat) {
  const isRecord = typeof whole.error?.message === "string";
  const { message, traceback, line, type, code, step, ...rest } = isRecord ? whole.error : {};
  const isCancel = task.outcome === "cancelled";
  const title = isCancel && !type ? "Cancelled" : brief(task.failure?.type ?? "Failed");
  const alike = href("failures", { kind: task.kind, step: task.failure?.step, error: task.failure?.type });
  return h(
    "section.card.ending",
    { "data-state": task.outcome, "aria-label": "Why it ended" },
    h("header", h("h2", title), h("div.actions.push", actions(task, ancestors[0], back, isChat))),
    back.view(),
    task.cancel && h("p", cancelledBy(task.cancel, task)),
    isRecord && !(task.cancel && message === (task.cancel.reason ?? "no reason given")) && prose("p.reason", message),
    !isRecord && !task.cancel && whole.error == null && h("p.muted", "It recorded no error."),
    facts([
      ["error", !isRecord && whole.error != null && block(whole.error)],
      ["step", step != null && h("strong", brief(step))],
      ["line", line != null && h("code", brief(line, 500))],
      ["began in", kin.origin && origin(kin.origin)],
      ...Object.entries(rest).map(([key, value]) => [brief(key, 40), block(value)]),
      ["input", whole.input != null && block(whole.input)],
    ]),
    typeof traceback === "string" && tracebackOf(traceback, [task.task_id, task.seq]),
    !isCancel && h("p", h("a", { href: alike }, "Failures like this one")),
  );
}

function actions(task, root, back, isChat) {
  if (!root)
    return back.note() || [back.retryButton(task), !isChat && [back.retryFromButton(task), back.forkButton(task)]];
  const canRetry = root.outcome === "failed" || root.outcome === "cancelled";
  const note = canRetry ? "A child is retried with its root, " : "A child is retried only if its root fails: ";
  return [h("span.muted", note, taskLink(root)), !isChat && back.forkButton(task)];
}

function origin({ task_id, kind, failure }) {
  const cause = failure && [failure.type, failure.message].filter(Boolean).join(": ");
  return [
    brief(kind),
    " ",
    idLink(task_id),
    failure?.step && [", step ", h("strong", brief(failure.step))],
    h("p", brief(cause ?? "", 400)),
  ];
}

/**
 * The frames of the application's own code show, and each run of libraries' frames is folded. An application that is
 * installed looks like a library. Then only our frames are folded, unless there are no others, as on the command line.
 */
export function tracebackOf(written, key) {
  const pieces = written.slice(-100_000).split(FRAME);
  const frames = pieces.filter((_, index) => index % 2);
  const folded = [IN_LIBRARY, IN_NOETA].find((pattern) => !frames.every((frame) => pattern.test(frame)));
  const runs = [];
  for (const part of pieces.filter(Boolean)) {
    const inLibrary = Boolean(folded?.test(part));
    if (runs.at(-1)?.inLibrary !== inLibrary) runs.push({ inLibrary, parts: [] });
    runs.at(-1).parts.push(part);
  }
  const lines = (parts) => h("pre", text(parts.join("").replace(/\n$/, "")));
  const run = ({ inLibrary, parts }, index) => {
    const summary = parts.length === 1 ? "1 frame in a library" : `${parts.length} frames in libraries`;
    return inLibrary ? fold("details", ["frames", key, index], summary, () => lines(parts)) : lines(parts);
  };
  const cut = written.length > 100_000 && h("p.muted", "Its start is left out. The log has all of it.");
  return h("div.traceback", { role: "group", "aria-label": "Traceback", tabindex: 0 }, cut, runs.map(run));
}
