"""How each event changes the state."""

import json
from collections.abc import Callable
from datetime import datetime
from typing import Any

from noeta_pg._conversation import add_usage
from noeta_pg._handler import Event
from noeta_pg._items import INHERIT, note_cancel
from noeta_pg.agent._refusals import without
from noeta_pg.agent._state import Call, Json, Queued, State, Turn

#: The signal with which a parent hands its budgets to a new child.
BUDGETS = "core/budgets"

_NO_RESULT = "The task ended before this call had a result."

_FOR_HOOKS = ("External", "ChildEnded", "TimerFired", "TurnEnded", "TaskRewound")
_PROGRESS = ("ModelCalled", "ToolStarted", "ToolFinished", "TurnEnded", "HooksRan", "TaskRewound", "TaskRetried")


def unpacked(event: Event) -> list[Event]:
    """Each item that was taken counts as an event of its own."""
    if event.type == "InputTaken":
        return [Event(item["type"], item, event.seq) for item in event.data["items"]]
    return [event]


def apply(state: State, event: Event, for_hooks: bool) -> None:
    state.seq = event.seq
    if change := _CHANGES.get(event.type):
        change(state, event.data)
    if event.type in _PROGRESS:
        state.deps_failures, state.deps_retry_at = 0, None
    if for_hooks and event.type in _FOR_HOOKS and "imported" not in event.data:
        state.for_hooks.append(list(event))


def text_of(parts: list[Json]) -> str:
    return "".join(part["text"] for part in parts if part["type"] == "text")


# Items


def _created(state: State, data: Json) -> None:
    state.parent_id, state.concurrency = data.get("parent_id"), data.get("concurrency")
    if (given := data["input"]) is not None:
        text = given if isinstance(given, str) else json.dumps(given, ensure_ascii=False)
        _enqueue(state, Queued(0, {"text": text}, now=False))


def _say(state: State, item: Json) -> None:
    if item["seq"] <= state.forgotten_through:
        return
    sender = item["sender"].get("task_id")
    resumes = state.stopped and sender is None
    if resumes:
        _choose(_calls(state, "running"), item.get("resume"))
    if "resume" not in item:
        if resumes and item["when"] != "now":  # It joins this turn, and must not overtake those that were queued.
            for queued in state.queue:
                queued.now = True
        message = {"text": item["message"], "from_task": sender, "attachments": item.get("attachments")}
        message = {key: value for key, value in message.items() if value or key == "text"}
        _enqueue(state, Queued(item["seq"], message, resumes or item["when"] == "now", item.get("wake") is False))


def _choose(interrupted: list[Call], resume: Json | None) -> None:
    """A resume is for the calls that it settles. If none was in doubt, a result is that of the first."""
    if resume and "settles" in resume:
        interrupted = [call for call in interrupted if call.call_id in resume["settles"]]
    elif resume and resume["action"] == "result":
        interrupted = interrupted[:1]
    for call in interrupted:
        call.choice = resume or call.choice or {"action": "unknown"}


def _enqueue(state: State, queued: Queued) -> None:
    # Providers refuse a blank message, and would go on refusing the conversation that has one.
    if queued.message["text"].strip() or "attachments" in queued.message:
        state.queue.append(queued)


def _answer(state: State, item: Json) -> None:
    for call in _waiting_for(state, ("approval", "question"), item["request_id"]):
        call.items.append(item)
        if call.status == "parked":
            call.status = "woken"
            continue
        call.status = "allowed" if item["decision"] == "allow" else "denied"
        if call.status == "allowed":
            said = item["data"] if isinstance(item["data"], dict) else {"note": item["data"]}
            edit, note = said.get("arguments"), said.get("note") or said.get("reason")
            call.edit = edit if isinstance(edit, dict) and _text(edit) != _text(call.held_to) else None
            call.note = (isinstance(note, str) and note.strip()) or call.note
        if call.status == "allowed" and (begun := call.begun):
            call.wait, call.items, call.timed_out = begun["wait"], begun["items"], begun["timed_out"]
        if item["always"]:
            state.always[call.name] = item["decision"]


def _external(state: State, item: Json) -> None:
    from_parent = state.parent_id and item["sender"].get("task_id") == state.parent_id
    if item["name"] == INHERIT and from_parent and isinstance(item["data"], dict):
        state.always = item["data"] | state.always
    elif item["name"] == BUDGETS and from_parent and isinstance(item["data"], list):
        state.budgets = item["data"]
    elif state.turn:
        state.turn.signals.append(item)
        _hand_out_signals(state.turn)


def _hand_out_signals(turn: Turn) -> None:
    for call in turn.calls:
        names = call.wait["ids"] if call.status == "parked" and call.wait and call.wait["on"] == "signal" else ()
        if item := next((item for item in turn.signals if item["name"] in names), None):
            turn.signals.remove(item)
            call.items, call.status = [item], "woken"


def _child_ended(state: State, item: Json) -> None:
    state.children.pop(item["child_id"], None)
    add_usage(state.usage, item.get("usage"))
    for call in _waiting_for(state, ("children",), item["child_id"]):
        assert call.wait
        call.items.append(item)
        if len(call.items) == len(call.wait["ids"]):
            call.status = "woken"


def _timer_fired(state: State, item: Json) -> None:
    if item["name"] is not None:
        state.timers.pop(item["name"], None)
        if item["seq"] > state.forgotten_through:
            _enqueue(state, Queued(item["seq"], {"text": item["text"] or "", "timer": item["name"]}, now=False))
        return

    def is_due(moment: str | None) -> bool:
        return moment is not None and datetime.fromisoformat(moment) <= datetime.fromisoformat(item["fire_at"])

    if is_due(state.deps_retry_at):
        state.deps_retry_at = None
    if state.turn and is_due(state.turn.retry_at):
        state.turn.retry_at = None
    for call in _calls(state, "asked", "parked"):
        if call.wait and is_due(call.wait.get("until")):
            call.timed_out = call.wait["on"] != "timer"
            call.status = "denied" if call.status == "asked" else "woken"


# The kernel's records


def _notice(state: State, data: Json) -> None:
    state.stopped |= data["origin"] == "system"


def _woken(state: State, data: Json) -> None:
    state.stopped = False


def _timer_set(state: State, data: Json) -> None:
    if data["at"] is None:
        state.timers.pop(data["name"], None)
    else:
        state.timers[data["name"]] = data


def _rewound(state: State, data: Json) -> None:
    """The kernel has left what was forgotten out of the log. This is what still holds, and the turn that was cut."""
    if state.turn:
        state.unanswered = Turn(state.turn.names, state.turn.began)
    state.turn = state.last_turn = None
    state.cancel = None  # The retry that made it void may be among what was forgotten.
    state.queue, state.stopped = [], False
    state.rewound_at, state.forgotten_through = state.seq, data["through"]
    state.children = {child: kind for child, kind in state.children.items() if child in data["children"]}
    state.timers = {timer["name"]: timer for timer in data["timers"]}
    state.usage = {}
    add_usage(state.usage, data["usage"])


def _retried(state: State, data: Json) -> None:
    state.cancel, state.stopped = None, False
    if not state.turn:
        state.turn, state.unanswered = state.unanswered, None
        return
    # The kernel ended the task in the middle of this turn, and the transcript has these results for its open calls.
    for call in state.turn.calls:
        finished = {"call_id": call.call_id, "name": call.name, "outcome": "unknown", "content": _NO_RESULT}
        state.messages.append({"role": "tool", "seq": state.seq, **finished})
    state.turn.calls, state.turn.stopping = [], False


def _forked(state: State, data: Json) -> None:
    state.usage, state.children = {}, {}
    for call in _calls(state, "parked"):
        if call.wait and call.wait["on"] == "children":
            call.kept = True  # They report to the original, so it is as lost as a park in another process.
    for message in [*state.messages, *(queued.message for queued in state.queue)]:
        if message.get("from_task") == data["from"]:
            message["from_itself"] = True


# The loop's records


def _message_added(state: State, data: Json) -> None:
    turn = state.turn = state.turn or Turn(began=state.seq)
    message = data
    if "inbox_seq" in data:
        index = next(i for i, queued in enumerate(state.queue) if queued.inbox_seq == data["inbox_seq"])
        message = state.queue.pop(index).message
        turn.names.append(data["inbox_seq"])
    turn.answer = turn.paused = state.unanswered = None
    turn.output = []
    turn.stopping |= data.get("stopped", False)
    turn.corrections += data.get("correction", False)
    state.messages.append({"role": "user", "seq": state.seq, **message})


def _deps_failed(state: State, data: Json) -> None:
    state.deps_failures += 1
    state.deps_retry_at = data["retry_at"]


def _model_delayed(state: State, data: Json) -> None:
    turn = _turn(state)
    turn.retry_at, turn.delay = data["until"], data


def _withholding(state: State, data: Json) -> None:
    turn = _turn(state)
    turn.withheld, turn.error, turn.overflow = data["seqs"], None, None


def _model_called(state: State, data: Json) -> None:
    state.for_hooks.clear()  # Hooks run first, so these are from before the agent had any.
    if state.turn:
        state.turn.delay = None


def _model_replied(state: State, data: Json) -> None:
    turn = _turn(state)
    _spent(state, data)
    turn.steps += 1
    turn.failures = 0
    calls = [part for part in data["parts"] if part["type"] == "call"]
    turn.calls = [Call(c["call_id"], c["name"], c["arguments"], "cut_off" in c, "parallel" in c) for c in calls]
    text = (turn.paused or "") + text_of(data["parts"])
    turn.paused, turn.cut_off = text if data.get("paused") else None, data.get("cut_off", False)
    turn.answer = None if calls or data.get("interrupted") or data.get("paused") else text
    turn.output = [data["output"]] if "output" in data else []
    state.calls_made += len(turn.calls)
    if turn.withheld:
        state.messages, turn.withheld = without(state.messages, turn.withheld), []
    state.messages.append({"role": "assistant", "seq": state.seq, **data})


def _model_failed(state: State, data: Json) -> None:
    turn = _turn(state)
    _spent(state, data)
    turn.retry_at = data["retry_at"]
    if data.get("overflow"):
        turn.overflow = data["error"]["message"] or "the conversation is too long for the model"
    else:
        turn.failures += 1
        turn.error = None if turn.retry_at else {**data["error"], "code": "model_error"}


def _spent(state: State, data: Json) -> None:
    add_usage(state.usage, data["usage"])
    if state.turn:
        add_usage(state.turn.usage, data["usage"])


def _compacted(state: State, data: Json) -> None:
    summary = {"role": "user", "seq": data["through"], "text": data["summary"], "summary": True}
    state.messages = [summary, *(message for message in state.messages if message["seq"] > data["through"])]
    if state.turn and state.turn.overflow is not None:
        state.turn.overflow = None
        state.turn.steps += 1  # Or a plugin that never shortens it enough would keep the turn going for ever.


def _approval_asked(state: State, data: Json) -> None:
    call = _call(state, data)
    if call.status in ("running", "woken"):
        call.begun = {"status": call.status, "wait": call.wait, "items": call.items, "timed_out": call.timed_out}
    _wait(state, data).status = "asked"
    [detail] = data["wait"]["detail"].values()
    call.held_to = detail["arguments"]
    call.approved = {"prompt": detail["prompt"], "definition": data.get("definition")}


def _call_edited(state: State, data: Json) -> None:
    call = _call(state, data)
    call.arguments, call.held_to, call.approved = data["arguments"], data["shown"], data.get("approved")
    call.edit, call.edited = None, True


def _parked(state: State, data: Json) -> None:
    call = _wait(state, data)
    call.status, call.parked, call.data, call.kept = "parked", True, data["data"], data.get("kept", False)
    call.held_to = data.get("arguments", call.held_to)
    _hand_out_signals(_turn(state))


def _wait(state: State, data: Json) -> Call:
    call = _call(state, data)
    call.wait, call.items, call.timed_out, call.choice = data["wait"], [], False, None
    call.requests += data["wait"]["on"] in ("approval", "question")
    return call


def _tool_started(state: State, data: Json) -> None:
    call = _call(state, data)
    call.status, call.retry_safe, call.choice, call.begun = "running", data["retry_safe"], None, None
    call.edit = None  # 0.1.0 ignored it, so what has begun is the original.


def _tool_finished(state: State, data: Json) -> None:
    turn = _turn(state)
    turn.calls.remove(_call(state, data))
    turn.corrections += data.get("correction", False)
    if "output" in data and not turn.output:
        turn.answer, turn.output = "", [data["output"]]
    state.messages.append({"role": "tool", "seq": state.seq, **data})


def _child_spawned(state: State, data: Json) -> None:
    state.children[data["child_id"]] = data["name"]


def _turn_ended(state: State, data: Json) -> None:
    turn = _turn(state)
    state.last_turn = None if "imported" in data else {**data, "answer": data.get("output", turn.answer)}
    state.unanswered = None if data["outcome"] == "answered" else Turn(turn.names, turn.began)
    state.turn = None


def _hooks_ran(state: State, data: Json) -> None:
    del state.for_hooks[: data["events"]]


def _text(data: Any) -> str:
    return json.dumps(data, sort_keys=True)


def _turn(state: State) -> Turn:
    assert state.turn
    return state.turn


def _calls(state: State, *statuses: str) -> list[Call]:
    return [call for call in state.turn.calls if call.status in statuses] if state.turn else []


def _waiting_for(state: State, kinds: tuple[str, ...], key: str) -> list[Call]:
    return [c for c in _calls(state, "asked", "parked") if c.wait and c.wait["on"] in kinds and key in c.wait["ids"]]


def _call(state: State, data: Json) -> Call:
    return next(call for call in _turn(state).calls if call.call_id == data["call_id"])


_CHANGES: dict[str, Callable[[State, Any], object]] = {
    "TaskCreated": _created,
    "Say": _say,
    "Answer": _answer,
    "Cancel": note_cancel,
    "External": _external,
    "ChildEnded": _child_ended,
    "TimerFired": _timer_fired,
    "TaskWoken": _woken,
    "TaskRewound": _rewound,
    "TaskRetried": _retried,
    "TaskForked": _forked,
    "core/notice": _notice,
    "core/timer": _timer_set,
    "core/parked": _parked,
    "MessageAdded": _message_added,
    "DepsFailed": _deps_failed,
    "ModelDelayed": _model_delayed,
    "MessagesWithheld": _withholding,
    "ModelCalled": _model_called,
    "ModelReplied": _model_replied,
    "ModelFailed": _model_failed,
    "UsageRecorded": _spent,
    "Compacted": _compacted,
    "ApprovalAsked": _approval_asked,
    "CallEdited": _call_edited,
    "ToolStarted": _tool_started,
    "ToolFinished": _tool_finished,
    "ChildSpawned": _child_spawned,
    "TurnEnded": _turn_ended,
    "HooksRan": _hooks_ran,
}
