"""A workflow's state: the events of its log, with each taken item as an entry of its own."""

from collections.abc import Iterator
from typing import Any

from noeta_pg import _conversation
from noeta_pg._handler import Event
from noeta_pg.workflow._places import voided

Entry = tuple[str, Any]

#: The rules under which new tasks begin. A task's first record names its own, unless they are the first.
#:
#: Under the second, early items are read in the inbox's order, the loop has a clock, async generators are closed, calls
#: have digests, more exceptions are rebuilt, and a cancel waits for a compensation.
RULES = 2

_OF_THE_START = ("digest", "place", "rules", "began")
_NOT_AS_LOGGED = frozenset(("InputTaken", "Waiting", "TaskWoken", "TaskRestarted", "TaskRetried", *_conversation.TYPES))


def extend(journal: list[Entry], event: Event) -> list[Entry]:
    kind = event.type
    if kind not in _NOT_AS_LOGGED:
        journal.append((kind, event.data))
    elif kind == "InputTaken":
        if "at" in event.data:
            journal.append(("Time", event.data["at"]))
        for item in event.data["items"]:
            journal.append((item["type"], item))
    elif kind == "Waiting":
        journal.append(("Waited", None))
    elif kind == "TaskRestarted":
        journal[:] = [(kind, {**event.data, "seq": event.seq})]
    elif kind == "TaskRetried":
        journal[:] = _retried(journal, event)
    elif kind == "MessageAdded" and "inbox_seq" in event.data:  # A replay needs no more of the conversation.
        journal.append((kind, event.data))
    return journal


def _retried(journal: list[Entry], retry: Event) -> list[Entry]:
    """The journal as if what the retry makes void had never happened."""
    from_op, again, children = retry.data["from_op"], set(retry.data["again"]), set(retry.data["children"])
    standing, void = journal[:1], list[Entry]()
    unlogged = [("StepStarted", step) for kind, data in journal if kind == "StepsCutOff" for step in data["steps"]]
    handed_over = {
        seq for kind, data in journal if kind == "TaskEnded" for seq in data.get("handed_over", {}).get("seqs", ())
    }
    if first := first_record(journal):
        standing.append(("Rules", {"rules": first.get("rules", 1), "began": first.get("began")}))
    for kind, data in journal[1:]:
        if isinstance(data, dict) and "op" in data:
            (void if data["op"] >= from_op or data["op"] in again else standing).append((kind, data))
        elif not (
            kind in ("Rules", "Waited", "TaskEnded", "TaskRetried", "StepAttemptAbandoned", "StepsCutOff")
            or (kind == "Marked" and _is_drawn_again(data, from_op))
            or (kind in ("External", "Say") and data["seq"] in handed_over)
            or (kind == "Cancel" and not data["turn_only"])
            or (kind == "ChildEnded" and data["child_id"] in children)
            or (kind == "Say" and "resume" in data and _settles_only(data["resume"], from_op, again))
        ):
            standing.append((kind, data))
    return [*standing, ("TaskRetried", {"seq": retry.seq, "void": voided(journal + unlogged, void + unlogged)})]


def _is_drawn_again(mark: dict[str, Any], from_op: int) -> bool:
    """The defaults of an input or a signal belong to what came before them, and any other mark to what follows."""
    leads = mark["what"] in ("now", "uuid") or mark["what"].startswith("patch ")
    return bool(mark["before"] >= from_op if leads else mark["before"] > from_op)


def _settles_only(choice: dict[str, Any], from_op: int, again: set[int]) -> bool:
    return "settles" in choice and all(int(each) >= from_op or int(each) in again for each in choice["settles"])


def first_record(journal: list[Entry]) -> dict[str, Any] | None:
    """The one that says which rules the task began under."""
    for _, data in journal:
        if isinstance(data, dict) and ("op" in data or "rules" in data):
            return data
    return None


def records(journal: list[Entry]) -> Iterator[dict[str, Any]]:
    """The function's own records, as opposed to the kernel's and to items."""
    return (data for _, data in journal if isinstance(data, dict) and "op" in data)


def compacted(journal: list[Entry]) -> list[list[Any]]:
    """A step that succeeded at once needs only one entry, and an attempt that was retried needs no error."""
    entries: list[list[Any]] = []
    for kind, data in journal:
        if kind == "StepFinished" and "result" in data and _is_start_of(entries[-1], data):
            start = entries.pop()[1]
            data = {key: start[key] for key in _OF_THE_START if key in start} | data
        elif kind == "StepFinished" and "retry_at" in data:
            data = {key: value for key, value in data.items() if key != "error"}
        entries.append([kind, data])
    return entries


def was_given_up(journal: list[Entry]) -> bool:
    """Whether the task's cancel came while it was stopped for changed code: the sender chose to do without it."""
    stopped, before = False, ""
    for kind, data in journal:
        if kind == "Cancel" and not data["turn_only"]:
            return stopped
        if kind == "core/notice" and "op" not in data:
            stopped = data.get("reason") == "code_changed"
        elif kind == "Waited":
            stopped &= before == "core/notice"  # Any but the stop's own is that of a worker whose code fitted.
        elif kind == "TaskRetried" or (isinstance(data, dict) and ("op" in data or "resume" in data)):
            stopped = False
        before = kind
    return False


def has_lost_attempt(journal: list[Entry]) -> bool:
    """Whether a worker has been lost with the task since a step of it last finished."""
    for kind, _ in reversed(journal):
        if kind in ("StepAttemptAbandoned", "StepFinished"):
            return kind != "StepFinished"
    return False


def _is_start_of(entry: list[Any], finished: dict[str, Any]) -> bool:
    return bool(entry[0] == "StepStarted" and entry[1]["op"] == finished["op"])
