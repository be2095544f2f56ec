"""How each event changes the state."""

import json
from collections.abc import Callable
from datetime import datetime
from typing import Any

from noeta_pg._conversation import add_usage
from noeta_pg._handler import Event
from noeta_pg._items import INHERIT, note_cancel
from noeta_pg.turns import _memory
from noeta_pg.turns._state import Json, Progress, Queued, State

# A character takes up to four bytes, and an event may have 8 MiB.
_PART = 1_000_000


def packed(type: str, data: Json) -> list[Event]:
    """Return an event of any size as events that the kernel takes. They must go in one append."""
    text = json.dumps(data, ensure_ascii=False)
    if len(text) <= _PART:
        return [Event(type, data)]
    parts = [Event("turn/part", {"text": text[start : start + _PART]}) for start in range(0, len(text), _PART)]
    return [*parts, Event(type)]


def apply(state: State, event: Event) -> None:
    state.seq, data = event.seq, event.data
    if state.parts and event.type != "turn/part":
        data, state.parts = json.loads("".join(state.parts)), []
    # Each item that was taken counts as an event of its own.
    entries = [(item["type"], item) for item in data["items"]] if event.type == "InputTaken" else [(event.type, data)]
    for type, data in entries:
        if change := _CHANGES.get(type):
            change(state, data)


# Items


def _created(state: State, data: Json) -> None:
    state.input, state.parent_id = data["input"], data.get("parent_id")
    text = state.input if isinstance(state.input, str) else json.dumps(state.input, ensure_ascii=False)
    if state.input is not None:
        _enqueue(state, Queued(0, {"text": text, "input": True}))


def _say(state: State, item: Json) -> None:
    if item["seq"] <= state.forgotten_through:
        return
    if resume := item.get("resume"):
        if turn := state.turn:
            turn.requests = {}  # The stop has withdrawn them, and the next run asks what it still needs.
            for id in turn.effects.keys() & resume.get("settles", ()):
                turn.effects[id]["choice"] = resume
        return
    if state.turn and state.stopped and state.in_doubt and not item["sender"].get("task_id"):
        state.turn.stopping = True  # The person has typed on, and the outcome stays unknown.
    _enqueue(state, Queued(item["seq"], {"text": item["message"], **_files(item)}, item.get("wake") is False))


def _enqueue(state: State, queued: Queued) -> None:
    # Providers refuse a blank message, and would go on refusing the conversation that has one.
    if queued.message["text"].strip() or "attachments" in queued.message:
        state.queue.append(queued)


def _answer(state: State, item: Json) -> None:
    if state.turn and (request := state.turn.requests.pop(item["request_id"], None)):
        state.turn.answers[request["digest"]] = {key: item.get(key) for key in ("decision", "data", "answers")}
        if item["always"] and (tool := request["detail"].get("tool")):
            state.always[tool] = item["decision"]


def _external(state: State, item: Json) -> None:
    from_parent = state.parent_id and item["sender"].get("task_id") == state.parent_id
    if item["name"] == INHERIT and from_parent and isinstance(item["data"], dict):
        state.always = item["data"] | state.always


def _timer_fired(state: State, item: Json) -> None:
    turn = state.turn
    if turn and turn.retry_at and datetime.fromisoformat(turn.retry_at) <= datetime.fromisoformat(item["fire_at"]):
        turn.retry_at = None


# The kernel's records


def _notice(state: State, data: Json) -> None:
    state.stopped |= data["origin"] == "system"


def _woken(state: State, data: Json) -> None:
    state.stopped = False


def _rewound(state: State, data: Json) -> None:
    """The kernel has left what was forgotten out of the log. This is what still holds, and the turn that was cut."""
    _close_calls(state)
    state.unanswered = state.turn or state.unanswered
    state.turn = state.last_turn = state.cancel = None
    state.queue, state.stopped, state.usage = [], False, {}
    state.rewound_at, state.forgotten_through = state.seq, data["through"]
    add_usage(state.usage, data["usage"])


def _retried(state: State, data: Json) -> None:
    _close_calls(state)
    old = state.turn or state.unanswered
    state.cancel, state.stopped, state.unanswered = None, False, None
    if old:
        failures = _final_failures(old)
        records = {id: record for id, record in old.records.items() if id not in failures}
        turn = state.turn = Progress(old.began, state.seq, old.names, len(state.messages))
        turn.records, turn.answers, turn.has_effects = records, old.answers, old.has_effects


def _final_failures(turn: Progress) -> set[str]:
    """Return the ids of the failed steps that a retry runs again."""
    trailing: dict[str, list[str]] = {}
    for record in sorted((each for each in turn.records.values() if "series" in each), key=lambda each: each["series"]):
        first = record["series"][0]
        trailing[first] = [*trailing.get(first, ()), record["id"]] if "error" in record else []
    return set(turn.last_failed).union(*trailing.values())


def _close_calls(state: State) -> None:
    for call_id, name in list(state.open_calls.items()):
        content = "The turn was cut short before this call had a result."
        _tool_finished(state, {"call_id": call_id, "name": name, "outcome": "unknown", "content": content})


def _forked(state: State, data: Json) -> None:
    state.usage = {}


# The conversation


def _message_added(state: State, data: Json) -> None:
    turn = state.turn = state.turn or Progress(state.seq, state.seq)
    state.unanswered = None
    if "inbox_seq" not in data:
        state.messages.append({"role": "user", "seq": state.seq, "text": data["text"], **_files(data)})
        return
    queued = state.queue.pop(next(i for i, queued in enumerate(state.queue) if queued.inbox_seq == data["inbox_seq"]))
    state.messages.append({"role": "user", "seq": state.seq, **queued.message})
    turn.names.append(queued.inbox_seq)
    turn.given = len(state.messages)
    turn.stopping |= queued.stopped


def _model_replied(state: State, data: Json) -> None:
    text = "".join(part["text"] for part in data["parts"] if part["type"] == "text")
    calls = [{key: p[key] for key in ("call_id", "name", "arguments")} for p in data["parts"] if p["type"] == "call"]
    state.messages.append({"role": "assistant", "seq": state.seq, "text": text, "calls": calls})
    state.open_calls |= {call["call_id"]: call["name"] for call in calls}


def _tool_finished(state: State, data: Json) -> None:
    state.open_calls.pop(data["call_id"], None)
    result = {key: data[key] for key in ("call_id", "name", "outcome")}
    state.messages.append({"role": "tool", "seq": state.seq, "text": data["content"], **result, **_files(data)})


def _usage_recorded(state: State, data: Json) -> None:
    add_usage(state.usage, data["usage"])
    if state.turn:
        add_usage(state.turn.usage, data["usage"])


def _turn_ended(state: State, data: Json) -> None:
    state.unanswered = None if data["outcome"] == "answered" else state.turn
    state.turn = None
    if "imported" not in data:
        state.last_turn = data
        if data["outcome"] == "answered":
            state.messages = []


def _files(data: Json) -> Json:
    return {"attachments": data["attachments"]} if data.get("attachments") else {}


# A turn's own records


def _began(state: State, data: Json) -> None:
    turn = _turn(state)
    turn.last_failed = []
    turn.setbacks.pop("deps", None)
    if data["effect"]:
        turn.effects[data["id"]], turn.has_effects = {"name": data["name"]}, True


def _withheld(state: State, data: Json) -> None:
    turn = _turn(state)
    turn.withheld, turn.attempt, turn.records = data["seqs"], state.seq, {}


def _finished(state: State, data: Json) -> None:
    turn = _turn(state)
    turn.effects.pop(data["id"], None)
    turn.records[data["id"]] = data
    if "error" in data:
        turn.last_failed.append(data["id"])


def _set_back(state: State, data: Json) -> None:
    turn, id = _turn(state), data.get("id", "deps")
    if data["retry_at"] is None:  # The task has stopped, and starts afresh when it is resumed.
        turn.setbacks.pop(id, None)
        return
    turn.setbacks[id] = turn.setbacks.get(id, 0) + 1
    turn.retry_at = max(data["retry_at"], turn.retry_at or data["retry_at"], key=datetime.fromisoformat)


def _asked(state: State, data: Json) -> None:
    _turn(state).requests[data["id"]] = data


def _turn(state: State) -> Progress:
    assert state.turn
    return state.turn


_CHANGES: dict[str, Callable[[State, Any], object]] = {
    "TaskCreated": _created,
    "Say": _say,
    "Answer": _answer,
    "Cancel": note_cancel,
    "External": _external,
    "TimerFired": _timer_fired,
    "core/notice": _notice,
    "TaskWoken": _woken,
    "TaskRewound": _rewound,
    "TaskRetried": _retried,
    "TaskForked": _forked,
    "MessageAdded": _message_added,
    "ModelReplied": _model_replied,
    "ToolFinished": _tool_finished,
    "UsageRecorded": _usage_recorded,
    "TurnEnded": _turn_ended,
    "ModelFailed": _set_back,
    "DepsFailed": _set_back,
    "MessagesWithheld": _withheld,
    "turn/began": _began,
    "turn/finished": _finished,
    "turn/asked": _asked,
    "turn/remembered": lambda state, data: _memory.apply(state.memory, data),
    "turn/part": lambda state, data: state.parts.append(data["text"]),
}
