"""Where an operation's idempotency key, request id or child's id comes from, once its task has gone back.

At first that is its number. A retry or a restart uses numbers again, so from then on a place also has the seq of that
event, and is logged with the operation. But a step that never gave a result gets its old place back, and so its key. So
does a child that was never created, and a request that asks what it asked before, which thereby has its answer.
"""

from collections import deque
from collections.abc import Iterable
from typing import Any

from noeta_pg.workflow._digests import data_in

Entry = tuple[str, Any]

#: What an operation was, its name, its digest, the place that it may have again, and its number.
Void = list[Any]

_STEPS = ("step", "transaction")
_REQUESTS = ("approval", "question")
_PLACED = (*_STEPS, *_REQUESTS, "spawn")


def voided(journal: list[Entry], records: list[Entry]) -> list[Void]:
    """The calls that these records were of, in order, and those of an earlier retry that nothing has taken up."""
    settled = {
        number
        for kind, item in journal
        if kind == "Say" and item.get("resume", {}).get("action") == "result"
        for number in item["resume"].get("settles", ())
    }
    calls: dict[int, Void] = {}
    for _, data in records:
        if data.get("on") in _PLACED:
            first = [data["on"], data["name"], data.get("digest"), _place(data), data["op"]]
            call = calls.setdefault(data["op"], first)
            if "result" in data or ("child_id" in data and "skipped" not in data) or str(data["op"]) in settled:
                call[3] = None
    return [calls[number] for number in sorted(calls)] + Places(journal).not_taken()


class Places:
    def __init__(self, journal: list[Entry]) -> None:
        self._logged = _firsts(journal)
        self._used = {_place(data) for data in self._logged.values() if data.get("on") in _PLACED}
        self._inherited: dict[int, str] = {}
        self._seq: int | None = None
        void: list[Void] = []
        since = 0
        for index, (kind, data) in enumerate(journal):
            if kind in ("TaskRestarted", "TaskRetried"):
                self._seq, void, since = data["seq"], data.get("void", []), index
            elif kind == "TaskForked":
                self._inherited = {d["op"]: d["child_id"] for kind, d in journal[:index] if kind == "ChildSpawned"}

        self._void = [list(call) for call in void]
        self._taken: set[int] = set()
        #: The names of the steps that the last retry left standing.
        self._standing = {(data.get("on"), data.get("name")) for data in _firsts(journal[:since]).values()}
        self._alike: dict[tuple[str, str, str | None], deque[Void]] = {}
        self._steps: dict[tuple[str, str], dict[int, Void]] = {}
        for call in self._void:
            on, name, digest, _, number = call
            self._alike.setdefault((on, name, digest), deque()).append(call)
            if on in _STEPS:
                self._steps.setdefault((on, name), {}).setdefault(number, call)
        for number, data in sorted(_firsts(journal[since:]).items()):
            self._take(number, data.get("on", ""), data.get("name", ""), data.get("digest"))

    def of(self, number: int, on: str, name: str, digest: str | None) -> str | None:
        """Return None if the place is the number."""
        if logged := self._logged.get(number):
            place: str | None = logged.get("place")
            return place
        if self._seq is None:
            return None
        place = self._take(number, on, name, digest)
        return f"{number}.{self._seq}" if place is None or place in self._used else place

    def not_taken(self) -> list[Void]:
        """Also those that have no place to give, or their successors would take another's."""
        return [call for call in self._void if id(call) not in self._taken]

    def inherited_child(self, number: int) -> str | None:
        """The id of a child that was started by the task of which this is a fork."""
        return self._inherited.get(number)

    def _take(self, number: int, on: str, name: str, digest: str | None) -> str | None:
        alike = self._alike.get((on, name, digest))
        call = alike.popleft() if alike else self._changed(number, (on, name), digest)
        if call is None or id(call) in self._taken:
            return None
        self._taken.add(id(call))
        place: str | None = call[3]
        return place

    def _changed(self, number: int, step: tuple[str, str], digest: str | None) -> Void | None:
        """A step whose digest has changed is still known if no other had its name, or by its number and its data."""
        steps = self._steps.get(step, {})
        if len(steps) == 1 and step not in self._standing:
            return next(iter(steps.values()))
        call = steps.get(number)
        return call if call and data_in(call[2] or "") == data_in(digest or "") else None


def _place(record: dict[str, Any]) -> str:
    return str(record.get("place", record["op"]))


def _firsts(entries: Iterable[Entry]) -> dict[int, dict[str, Any]]:
    """The first record of each operation."""
    firsts: dict[int, dict[str, Any]] = {}
    for _, data in entries:
        if isinstance(data, dict) and "op" in data:
            firsts.setdefault(data["op"], data)
    return firsts
