"""A workflow's state: the events of its log, with each taken item as an entry of its own."""

from collections.abc import Iterator
from typing import Any

from noeta_pg._handler import Event

Entry = tuple[str, Any]

#: The rules under which new tasks begin. A task's first record names its own, unless they are the first.
#:
#: Under the second, early items are read in the inbox's order, the loop has a clock, async generators are closed, calls
#: have digests, more exceptions are rebuilt, and a cancel waits for a compensation.
RULES = 2

_OF_THE_START = ("digest", "rules", "began")
_NO_ENTRIES = frozenset(("InputTaken", "Waiting", "TaskWoken"))


def extend(journal: list[Entry], event: Event) -> list[Entry]:
    kind = event.type
    if kind not in _NO_ENTRIES:
        journal.append((kind, event.data))
    elif kind == "InputTaken":
        if "at" in event.data:
            journal.append(("Time", event.data["at"]))
        for item in event.data["items"]:
            journal.append((item["type"], item))
    return journal


def records(journal: list[Entry]) -> Iterator[dict[str, Any]]:
    """The function's own records, as opposed to the kernel's and to items."""
    return (data for _, data in journal if isinstance(data, dict) and "op" in data)


def compacted(journal: list[Entry]) -> list[list[Any]]:
    """A step that succeeded at once needs only one entry."""
    entries: list[list[Any]] = []
    for kind, data in journal:
        if kind == "StepFinished" and "result" in data and _is_start_of(entries[-1], data):
            start = entries.pop()[1]
            data = {key: start[key] for key in _OF_THE_START if key in start} | data
        entries.append([kind, data])
    return entries


def was_given_up(journal: list[Entry]) -> bool:
    """Whether the task's cancel came while it was stopped for changed code: the sender chose to do without it."""
    stopped = False
    for kind, data in journal:
        if kind == "Cancel" and not data["turn_only"]:
            return stopped
        if kind == "core/notice" and "op" not in data:
            stopped = data.get("reason") == "code_changed"
        elif kind == "Say" and "resume" in data:
            stopped = False
    return False


def has_lost_attempt(journal: list[Entry]) -> bool:
    """Whether a worker has been lost with the task since a step of it last finished."""
    for kind, _ in reversed(journal):
        if kind in ("StepAttemptAbandoned", "StepFinished"):
            return kind != "StepFinished"
    return False


def _is_start_of(entry: list[Any], finished: dict[str, Any]) -> bool:
    return bool(entry[0] == "StepStarted" and entry[1]["op"] == finished["op"])
