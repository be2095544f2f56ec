"""A task, with all that a replay reads of it."""

import functools
import json
from dataclasses import dataclass
from typing import Any

from noeta_pg._handler import Event
from noeta_pg.workflow._stored import Stored


@dataclass(frozen=True)
class Selection:
    """Which tasks to look at. An empty set leaves none out."""

    kinds: frozenset[str] = frozenset()
    queues: frozenset[str] = frozenset()
    task_ids: frozenset[str] = frozenset()

    def has(self, log: "Log") -> bool:
        pairs = (log.kind, self.kinds), (log.queue, self.queues), (log.task_id, self.task_ids)
        return all(name in names for name, names in pairs if names)


class Log(Stored):
    """It is made from a line of a saved file, even if it is live, so the two cannot come to differ.

    The line is a JSON object, and has each number as Postgres wrote it.
    """

    def __init__(self, line: str) -> None:
        record = json.loads(line)
        super().__init__(_field(record, "task_id", str), None)
        self.line = line
        self.kind: str = _field(record, "kind", str)
        self.queue: str = _field(record, "queue", str)
        self.stopped: str | None = record.get("stopped")
        self.events = [
            Event(_field(event, "type", str), event.get("data"), _field(event, "seq", int))
            for event in _field(record, "events", list)
        ]
        self._unread: list[dict[str, Any]] = _field(record, "unread", list)

    def require_whole(self) -> None:
        if not self.events or self.events[0].type not in ("TaskCreated", "TaskRestarted"):
            raise ValueError("the log does not begin with TaskCreated or TaskRestarted")
        if not isinstance(self.events[0].data, dict) or "input" not in self.events[0].data:
            raise ValueError("the log's first event has no input")
        for seq, event in enumerate(self.events, self.events[0].seq):
            if event.seq != seq:
                raise ValueError(f"event {seq} is missing")

    async def unread(self, spans: dict[str, list[int]]) -> list[dict[str, Any]]:
        return [
            item
            for item in self._unread
            if (span := spans.get(item.get("name") or "")) and span[0] <= item["seq"] <= span[1]
        ]

    async def input_text(self, seq: int) -> str | None:
        return _as_text(self._exact["events"][0]["data"]["input"])

    async def signal_text(self, seq: int) -> str | None:
        item = self._exact_items.get(seq, {})
        return _as_text(item["data"]) if "data" in item else None

    @functools.cached_property
    def _exact(self) -> Any:
        return json.loads(self.line, parse_float=_Digits)

    @functools.cached_property
    def _exact_items(self) -> dict[int, dict[str, Any]]:
        taken = [event["data"]["items"] for event in self._exact["events"] if event["type"] == "InputTaken"]
        return {item["seq"]: item for items in (self._exact["unread"], *taken) for item in items}


class _Digits(str):
    """A number, as it was written."""


def _as_text(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)}: {_as_text(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_as_text, value)) + "]"
    return str(value) if isinstance(value, _Digits) else json.dumps(value)


def _field(record: Any, name: str, kind: type) -> Any:
    if not (isinstance(record, dict) and isinstance(record.get(name), kind)):
        raise ValueError(f'"{name}" is missing, or of the wrong type')
    return record[name]
