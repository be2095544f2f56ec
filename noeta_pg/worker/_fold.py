"""A task's state: the fold of its log, and the snapshots that cache it."""

import json
from collections.abc import Iterable
from typing import Any

from noeta_pg._handler import Event, Handler
from noeta_pg.worker._signals import Signals

# Well inside the kernel's 8 MiB, even once every quote in the text has been escaped.
_MAX_SNAPSHOT = 4_000_000

# Event(...) itself takes as long as many a fold.
_new = tuple.__new__


class Fold:
    def __init__(self, handler: Handler[Any]) -> None:
        self._handler = handler
        self._snapshot_seq = 0
        self.state: Any = None
        self.seq = 0

    def start(self, snapshot: Any, snapshot_seq: int | None) -> bool:
        """Start from the snapshot. If it is of no use, start from nothing and return False."""
        version = self._handler.snapshot_version
        if snapshot_seq and version is not None and isinstance(snapshot, dict) and snapshot.get("version") == version:
            try:
                self.state = self._handler.load(json.loads(snapshot["state"]))
            except Exception:
                pass  # It was only a cache.
            else:
                self.seq = self._snapshot_seq = snapshot_seq
                return True
        self.state = self._handler.initial()
        return not snapshot_seq

    def apply(self, events: Iterable[dict[str, Any]]) -> None:
        fold = self._handler.fold
        for event in events:
            self.seq = event.get("seq") or self.seq + 1  # What is read begins at the last restart.
            if event["type"] == "TaskRestarted":
                self._snapshot_seq = self.seq
            self.state = fold(self.state, _new(Event, (event["type"], event["data"], self.seq)))

    def snapshot_is_due(self, new_events: int) -> bool:
        handler = self._handler
        return handler.snapshot_version is not None and (
            self.seq + new_events - self._snapshot_seq >= handler.snapshot_every
        )

    def snapshot(self, new_events: list[dict[str, Any]], signals: Signals, task_id: str) -> dict[str, Any] | None:
        """Return a snapshot as of events that are about to be appended. They go into a copy: the append may fail."""
        handler = self._handler
        self._snapshot_seq = self.seq + len(new_events)
        try:
            text = self._text(self.state)
            if text != "null" and new_events:
                copy = handler.load(json.loads(text))
                for seq, event in enumerate(new_events, self.seq + 1):
                    copy = handler.fold(copy, Event(event["type"], event["data"], seq))
                text = self._text(copy)
        except Exception as error:
            signals.emit("snapshot_skipped", task_id, error)
            return None
        if text == "null":
            return None
        # As text, because jsonb would reorder its keys, and the state must come back exactly.
        return {"version": handler.snapshot_version, "state": text}

    def _text(self, state: Any) -> str:
        data = self._handler.dump(state)
        text = json.dumps(data, separators=(",", ":"))
        if len(text) > _MAX_SNAPSHOT:
            raise ValueError(f"the state is {len(text)} bytes as JSON, over the limit of {_MAX_SNAPSHOT}")
        if json.loads(text) != data:
            raise ValueError("the state changes when stored as JSON: dump() must not return tuples or non-string keys")
        return text
