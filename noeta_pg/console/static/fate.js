// What closed a card, in words.

import { h } from "./dom.js";
import { brief, senderOf, taskHref, when } from "./format.js";

const MOST_QUOTED = 300;

export function describe({ exists, closed, resumes }, card) {
  if (!exists) return "Its task has been deleted, with its log.";
  // A task may withdraw a request and work on, which it logs only when it next waits.
  if (!closed) return card.type === "stopped" ? "Its task has gone on." : "Withdrawn by its task.";
  // The last choice of several does not speak for the others.
  if (closed.item?.resume && resumes.length > 1) return ["Resumed with the choices above, ", when(closed.at), "."];
  const [deed, said] = closed.cause === "item" ? ofItem(closed, card) : [ofLog(closed, card)];
  return [deed, ", ", when(closed.at), said != null && said !== "" ? `: ${brief(said, MOST_QUOTED)}` : "."];
}

export function by(delivered, isMine = false) {
  return [" by ", h("strong", isMine ? "you" : brief(senderOf(delivered), 100))];
}

/** The deed, and what was said with it. */
function ofItem(closed, { task_id, isMine }) {
  const { item, origin } = closed;
  const who = by(closed, isMine);
  if (item.type === "Answer") return ofAnswer(item, who);
  if (item.resume) return ofResume(closed, isMine);
  if (item.type === "Say") return [["Woken with a message", who], item.message];
  if (item.turn_only) return [["Its turn was stopped", who]];

  const other = origin.task_id !== task_id && h("a", { href: taskHref(origin.task_id) }, brief(origin.task_id, 40));
  if (origin.item.turn_only) return [["Cancelled when the turn of ", other, " was stopped", by(origin)]];
  if (origin.sender.task_id === origin.task_id && origin.item.reason === "timeout") {
    return [["Cancelled when ", other || "its task", " ran out of time"]];
  }
  return [["Cancelled", other && [" with ", other], by(origin, isMine)], item.reason];
}

function ofAnswer({ decision, always, data, answers }, who) {
  if (!decision) {
    const given = Object.values(answers).map(({ selected, other }) => [...selected, other].filter(Boolean).join(", "));
    return [["Answered", who], given.join("; ")];
  }
  const deed = { allow: "allowed", deny: "denied" }[decision];
  const words = always ? `Always ${deed}` : deed[0].toUpperCase() + deed.slice(1);
  if (decision === "allow" && data?.arguments) {
    const said = [data.note ?? data.reason, data.arguments].filter(Boolean).map((each) => brief(each, MOST_QUOTED));
    return [[words, " with changes", who], said.join(" ")];
  }
  return [[words, who], data?.note ?? data?.reason ?? data];
}

export function ofResume(delivered, isMine) {
  const { action, data } = delivered.item.resume;
  const who = by(delivered, isMine);
  return action === "retry"
    ? [["Resumed", who, ", to run it again"]]
    : [["Resumed", who, ", with its result"], JSON.stringify(data)];
}

function ofLog({ cause, outcome, sender, on_behalf_of, turn_stop }, { type }) {
  const who = () => by({ item: { on_behalf_of }, sender });
  switch (cause) {
    case "deadline":
      return "Expired with no answer";
    case "stop":
      return "Closed with no answer when its task stopped";
    case "withdrawal":
      return turn_stop ? ["Withdrawn when its turn was stopped", by(turn_stop)] : "Withdrawn by its task";
    case "TaskEnded":
      return `Its task ${outcome === "cancelled" ? "ended as cancelled" : outcome}${type === "stopped" ? "" : " with no answer"}`;
    case "TaskRestarted":
      return "Its task restarted";
    case "TaskRewound":
      return ["Its conversation was rewound", who()];
    case "TaskRetried":
      return ["Retried", who()];
    default:
      return "Taken up by a worker whose code fits";
  }
}
