"""Values and events in a line, for people. A handler may log anything, so no shape is taken for granted."""

import json
import re
from collections import Counter
from collections.abc import Callable
from typing import Any

# Control characters but for tab and newline, those that reorder text, and lone surrogates.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_MOST_ITEMS = 10
# A stop is logged as a notice and then this wait, which is also how a workflow waits for a message.
_STOP_WAIT = {"on": "message", "only": True}
_AFTER_LOSS = {
    "claim_lost": "so another goes on",
    "effect_in_flight": "so it cannot go on by itself",
    "crash_loop": "for the third time, so it cannot go on by itself",
}


def plain(text: str) -> str:
    """Spell out the characters that a terminal would obey."""
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), text.replace("\r\n", "\n"))


def brief(value: Any, width: int = 200) -> str:
    """Return a text, or any other value as JSON, on one line."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    line = plain(text[: width + 1]).replace("\n", "\\n").replace("\t", "\\t")
    return line if len(text) <= width else line[: width - 1] + "…"


class Narrator:
    """Describes the events of one log, which it must be given in order."""

    def __init__(self) -> None:
        self._is_stopping = False

    def describe(self, type: str, data: Any) -> str:
        is_stop = self._is_stopping and type == "Waiting" and data == _STOP_WAIT
        is_notice = type == "core/notice" and isinstance(data, dict)
        self._is_stopping = is_notice and data.get("origin") == "system" and "reason" in data
        try:
            return "stopped, until it is resumed or cancelled" if is_stop else brief(_GISTS[type](data), 300)
        except (LookupError, TypeError, AttributeError):
            return brief(data, 300)


def describe_wait(wait: Any) -> str:
    if not wait:  # Only `start_at` makes a task wait with no wait.
        return "its start time"
    ids = wait.get("ids") or []
    if not isinstance(ids, list):  # The console has cut a long list short.
        return f"{wait['on']} {ids}"
    if wait["on"] == "any":
        arms = Counter(describe_wait(arm) for arm in wait["of"])
        what = " or ".join(f"1 of {n} children" if arm == "1 child" and n > 1 else arm for arm, n in arms.items())
    elif wait["on"] == "children":
        what = "1 child" if len(ids) == 1 else f"{len(ids)} children"
    else:
        what = f"{wait['on']} {', '.join(ids)}".strip()
    return f"{what} until {_to_the_second(wait['until'])}" if wait.get("until") else what


def _to_the_second(moment: str) -> str:
    return re.sub(r"T([\d:]{8})(?:\.\d+)?(?:\+00:00|Z)$", r" \1 UTC", moment)


def describe_error(error: Any) -> Any:
    if isinstance(error, dict) and "message" in error:
        return ": ".join(str(error[key]) for key in ("type", "message") if error.get(key))
    return error


def of_item(item: dict[str, Any]) -> str:
    """What an item of the inbox says, without its type."""
    if isinstance(resume := item.get("resume"), dict):
        is_result = resume.get("action") == "result"
        words = [f"resumed with the result {brief(resume.get('data'), 80)}" if is_result else "resumed to try again"]
    else:
        keys = ("name", "message", "request_id", "decision", "child_id", "status", "reason", "data")
        words = [brief(item[key], 80) for key in keys if item.get(key) is not None]
    person = item.get("on_behalf_of")
    return " ".join([*words, f"(by {brief(person, 80)})"] if person else words)


def _taken(data: dict[str, Any]) -> str:
    items = data["items"]
    if not isinstance(items, list):  # The console has cut a long list short.
        return str(items)
    # A resume is stored as a Say, which nobody said.
    lines = [f"{'' if item.get('resume') else item['type']} {of_item(item)}".strip() for item in items[:_MOST_ITEMS]]
    return "; ".join([*lines, f"and {len(items) - _MOST_ITEMS} more"] if len(items) > _MOST_ITEMS else lines)


def _abandoned(data: dict[str, Any]) -> str:
    names = ", ".join(activity["name"] for activity in data["in_flight"])
    return f"its worker was lost{f' during {names}' if names else ''}, {_AFTER_LOSS[data['reason']]}"


def _part(part: dict[str, Any]) -> str:
    if part["type"] == "call":
        return f"{part['name']}({part['arguments']})"
    return str(part["text"]) if part["type"] == "text" else ""


def _outcome(data: dict[str, Any]) -> str:
    if data.get("error") is not None:
        return f"with {brief(describe_error(data['error']))}"
    return "" if data.get("result") is None else f"→ {brief(data['result'])}"


def _approval(data: dict[str, Any]) -> str:
    details = (data.get("wait") or {}).get("detail") or {}
    return " ".join([data["call_id"], *(detail["tool"] for detail in details.values() if "tool" in detail)])


def _by(data: dict[str, Any]) -> str:
    role, person = data["sender"]["role"], data.get("on_behalf_of")
    return f"by {role}" if person is None else f"by {role} for {person}"


def _retried(data: dict[str, Any]) -> str:
    step = "" if data.get("from_step") is None else f"from {data['from_step']} "
    count = len(data.get("children") or ())
    return step + _by(data) + (f", with {count} {'child' if count == 1 else 'children'}" if count else "")


_GISTS: dict[str, Callable[[Any], Any]] = {
    "TaskCreated": lambda data: f"{data['kind']} {'' if data['input'] is None else brief(data['input'])}",
    "InputTaken": _taken,
    "Waiting": lambda data: f"for {describe_wait(data)}",
    "TaskWoken": lambda data: "",
    "StepAttemptAbandoned": _abandoned,
    "TaskEnded": lambda data: f"{data['outcome']} {_outcome(data)}",
    "core/notice": lambda data: data["text"],
    "StepStarted": lambda data: data["name"],
    "StepFinished": lambda data: f"{data['name']} {_outcome(data)}",
    "WaitStarted": lambda data: data["on"] if data["on"] == "children" else f"{data['on']} {data['name']}",
    "MessageAdded": lambda data: data.get("text") or (f"item {seq}" if (seq := data["inbox_seq"]) else "the input"),
    "ModelCalled": lambda data: data["model"],
    "ModelReplied": lambda data: " ".join(map(_part, data["parts"])).strip(),
    "ModelFailed": lambda data: describe_error(data["error"]),
    "Compacted": lambda data: f"through {data['through']}: {data['summary']}",
    "ApprovalAsked": _approval,
    "core/parked": lambda data: f"{data['call_id']} for {describe_wait(data['wait'])}",
    "ToolStarted": lambda data: data["name"],
    "ToolFinished": lambda data: f"{data['name']} {data['outcome']} → {brief(data['content'])}",
    "TurnEnded": lambda data: f"{data['outcome']} {_outcome(data)}",
    "ChildSpawned": lambda data: f"{data['name']} {data['child_id']}",
    "TaskRetried": _retried,
    "TaskRewound": lambda data: f"to before {data['before_seq']} {_by(data)}",
    "TaskForked": lambda data: f"from {data['from']} before {data['before_seq']} {_by(data)}",
    "TaskRestarted": lambda data: "" if data.get("input") is None else f"with {brief(data['input'])}",
    "Marked": lambda data: f"{data['what']} → {brief(data['value'])}",
    "Sent": lambda data: f"{'cancel' if data['on'] == 'cancel' else data['name']} to {data['to']}",
    "Replied": lambda data: f"to {data['name']} (item {data['to']}) → {brief(data['value'])}",
    "Refused": lambda data: f"{data['on']} {data['name']}: {data['message']}",
    "InboxClosed": lambda data: "",
}
