"""How `watch` and `result` follow a task. Each client only runs these plans, and pauses in between."""

import logging
import math
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Self

import psycopg
from psycopg import errors
from psycopg_pool import PoolClosed

from noeta_pg._json import Json
from noeta_pg._types import Shape
from noeta_pg.client import _reads
from noeta_pg.client._arguments import seconds, text
from noeta_pg.client._listener import Listener
from noeta_pg.client._plan import Plan, Query
from noeta_pg.client._records import LogEvent, TranscriptEntry
from noeta_pg.errors import TaskFailed, WaitTimeout

POLL_SECONDS = 1.0
TTL_SECONDS = 300.0
PAGE = 200

# A sender's open transaction holds the task's row. Rather than queue behind it, poll and ask again.
WATCH = "select noeta.watch((select %s::text from set_config('lock_timeout', '20ms', true)), %s) as channel"
_END = "select task_id, outcome, result, error from noeta.tasks where task_id = %s"
# As text, of which no number has yet been made a float.
_END_AS_TEXT = "select task_id, outcome, result::text, error from noeta.tasks where task_id = %s"

_REFUSED_WATCH = (errors.LockNotAvailable, errors.SerializationFailure, errors.ReadOnlySqlTransaction)
#: The errors to offer to `ride_out`.
PASSING = (psycopg.OperationalError, *_REFUSED_WATCH)

log = logging.getLogger("noeta_pg.client")


class Follower:
    """Reads until `done`. `wake` is called, from another thread, when it is worth reading before `pause` is over."""

    def __init__(
        self, task_id: str, listener: Listener, wake: Callable[[], None], timeout: float | timedelta | None
    ) -> None:
        self.done = False
        self.result: Json = None
        self.task_id = text("task_id", task_id) or ""
        self._listener = listener
        self._wake = wake
        self._timeout = math.inf if timeout is None else seconds("timeout", timeout)
        self._deadline = time.monotonic() + self._timeout
        self._channel: str | None = None
        self._renew_at = -math.inf
        #: How long to wait before asking again for a watch that was refused. It is 0 unless the last one was.
        self._patience = 0.0
        self._found = False
        self._failing = False
        self._behind = False
        self._live: dict[str, Json] = {}
        self._awaited = "ended"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._channel:
            self._listener.remove(self._channel, self._wake)

    def read_log(self, after_seq: int) -> Plan[list[LogEvent]]:
        yield from self._stay_watching()
        events, last_seq = yield from _reads.log(self.task_id, after_seq, PAGE)
        self.done = last_seq is not None and last_seq <= (events[-1].seq if events else after_seq)
        self._has_read(behind=len(events) == PAGE)
        return events

    def read_transcript(self, after_seq: int) -> Plan[list[TranscriptEntry]]:
        """Return a page of new entries, and a live one if what the reader should be showing has changed."""
        yield from self._stay_watching()
        _, last_seq = yield from _reads.log(self.task_id, after_seq, 0)  # First, or the end could be missed.
        *entries, live = yield from _reads.transcript(self.task_id, after_seq, limit=PAGE, pending=True)
        behind = len(entries) >= PAGE
        # An entry beyond the end means that the task has been retried since the first read.
        self.done = not behind and last_seq is not None and all((entry.seq or 0) <= last_seq for entry in entries)
        if entries:
            self._live = {}
        if not behind and (showing := {} if self.done else _showing(live)) != self._live:
            self._live = showing
            entries.append(live)
        self._has_read(behind)
        return entries

    def read_end(self, shape: Shape | None = None) -> Plan[None]:
        yield from self._stay_watching()
        rows = yield Query(_END if shape is None else _END_AS_TEXT, [self.task_id])
        if not rows:
            raise _reads.no_such_task(self.task_id)
        [task] = rows
        if task["outcome"] not in (None, "completed"):
            raise TaskFailed(task["task_id"], task["outcome"], task["error"])
        self.done, self.result = task["outcome"] is not None, task["result"]
        if self.done and shape is not None:
            self.result = shape.load_text(self.result or "null", f"the result of task {self.task_id}")
        self._has_read(behind=False)

    def pause(self) -> float:
        """Return how long to wait before the next read, or raise WaitTimeout."""
        left = self._deadline - time.monotonic()
        if left <= 0:
            raise WaitTimeout(f"task {self.task_id} has not {self._awaited} after {self._timeout:g} s")
        return 0 if self._behind else min(left, self._patience or POLL_SECONDS)

    def ride_out(self, error: psycopg.Error, can_reconnect: bool) -> None:
        """Raise the error, unless the database was there a moment ago and may come back."""
        busy = isinstance(error, _REFUSED_WATCH)
        if not self._found or isinstance(error, PoolClosed) or not (busy or can_reconnect):
            raise error
        if not busy and not self._failing:
            log.warning("lost the database while following task %s, and will keep trying: %s", self.task_id, error)
        # After a refused watch, read at once. After a crash, the watch itself may have been lost.
        self._behind, self._failing = busy and not self._failing, True
        # A claim of a long log holds the row for a moment, and a sender's transaction may for hours.
        self._patience = min(self._patience * 2 or 0.05, POLL_SECONDS) if busy else 0
        self._renew_at = time.monotonic() + self._patience if busy else -math.inf

    def _has_read(self, behind: bool) -> None:
        # The first read asks for no watch, so that an ended task costs no write. The second follows at once.
        self._behind, self._found, self._failing = behind or not self._found, True, False

    def _stay_watching(self) -> Plan[None]:
        if self._found and (now := time.monotonic()) >= self._renew_at:
            [row] = yield Query(WATCH, [self.task_id, timedelta(seconds=TTL_SECONDS)])
            self._renew_at, self._patience = now + TTL_SECONDS / 3, 0
            if self._channel is None:
                self._channel = row["channel"]
                self._listener.add(row["channel"], self._wake)


def _showing(live: TranscriptEntry) -> dict[str, Json]:
    """What a live entry has to show. It is empty for a conversation at rest, which therefore yields none."""
    return {name: value for name, value in {**live.data, "activity": None, "text": live.text}.items() if value}
