"""A client, with a database, a worker and a clock of its own."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from datetime import datetime, timedelta
from typing import Any, TypeVar, overload

import psycopg
from psycopg.rows import namedtuple_row

from noeta_pg._app import App
from noeta_pg._json import Json
from noeta_pg._types import Shape
from noeta_pg.client import Client, TaskId
from noeta_pg.client._arguments import seconds
from noeta_pg.client._calling import Caller
from noeta_pg.client._plan import explained
from noeta_pg.errors import InvalidArgument, NoetaError, WaitTimeout
from noeta_pg.testing._clock import Clock
from noeta_pg.testing._database import throwaway_database
from noeta_pg.testing._workers import LEASE, in_background
from noeta_pg.workflow import Workflow

_T = TypeVar("_T")

_POLL_SECONDS = 0.003
_SETTLE_SECONDS = 30.0
_LONGEST = LEASE - timedelta(days=365)

_BUSY = """
select task_id, kind, queue, status from noeta.tasks
where status = 'running' or (status = 'waiting' and ready_at <= %s) or status = 'ready' and (
  concurrency_key is null or noeta.next_due(queue, array[kind], '{"protocol": 32767}') <= '0 s'
)
order by created_at
"""
# A kept task shows as waiting until its holder has heard of the delivery. Only a renewal tells that one has come.
_KEPT_AND_WOKEN = """
select t.task_id, t.kind, t.queue, 'woken' as status
from noeta.tasks t, noeta.renew(array[t.task_id], array[t.epoch], '1 s') r
where t.holder is not null and r.woken
"""
# It grows with each event, and with each claim, which logs nothing but may fill a concurrency key.
_PROGRESS = "select sum(seq + epoch) as progress from noeta.tasks"
_NEXT_DUE = """
select least(
  min(ready_at) filter (where status = 'waiting'), min(timeout_at), (select min(due_at) from noeta._timetable), %s
) as moment
from noeta.tasks
"""
_TICK = """
select noeta.tick(queue)
from (select queue, due_at from noeta._timetable union select queue, timeout_at from noeta.tasks) due
where due_at <= %s group by queue
"""
_WAKE_WORKERS = """
select case when holder is null
  then pg_notify(noeta.queue_channel(queue), 'ready') else pg_notify(noeta.worker_channel(holder), task_id)
end as sent
from noeta.tasks where status = 'waiting' and ready_at <= %s
"""


class Sandbox(Client):
    """A `Client` of a throwaway database, where a worker runs `app` and time stands still until you `advance` it.

    The database is made on `server`, a DSN; by default on NOETA_TEST_DSN, or else on an embedded Postgres. `close`,
    or the end of a `with` block, drops it.
    """

    def __init__(self, app: App, *, server: str | None = None, queue: str | Sequence[str] = "default") -> None:
        if not isinstance(app, App):
            raise TypeError(f"a sandbox runs an App, not {type(app).__name__}")
        if not queue:
            raise InvalidArgument(f"queue must be a name, or a list of one or more, not {queue!r}")
        self._kinds, self._queues = list(app.handlers), [queue] if isinstance(queue, str) else list(queue)
        with ExitStack() as stack:
            #: The throwaway database.
            self.dsn = stack.enter_context(throwaway_database(server))
            self._db = stack.enter_context(psycopg.connect(self.dsn, autocommit=True, row_factory=namedtuple_row))
            self._clock = Clock(self._db)
            for schedule in app._schedules.values():  # Now, since the clock may move before a worker has started.
                try:
                    self._db.execute(schedule.sql, schedule.arguments)
                except psycopg.Error as error:
                    raise explained(error, self._db) from None
            self._workers = stack.enter_context(in_background(app, self.dsn, self._queues, self.now))
            super().__init__(self.dsn)
            self._parts = stack.pop_all()
        self._last_moment = self.now() + _LONGEST

    def now(self) -> datetime:
        """Return the time in the sandbox, which starts at the real time."""
        return self._clock.now

    def settle(self, timeout: float | timedelta = _SETTLE_SECONDS) -> None:
        """Return once every task has ended, waits, or is held back by its concurrency key.

        Raise WaitTimeout after `timeout` real seconds.
        """
        __tracebackhide__ = True
        timeout = seconds("timeout", timeout)
        deadline = time.monotonic() + timeout
        while True:
            if self._is_closed:
                raise NoetaError("This sandbox has been closed.")
            if self._workers.done():
                self._workers.result()
            # A task that moves on between two of these looks shows as progress.
            progress = self._rows(_PROGRESS)
            firing = self._rows(_TICK, self.now())
            busy = self._rows(_KEPT_AND_WOKEN) + self._rows(_BUSY, self.now())
            if not busy and not firing and progress == self._rows(_PROGRESS):
                return
            for task in busy:
                self._require_worker(task)
            if (busy or firing) and time.monotonic() >= deadline:
                named = ", ".join(f"{task.kind} task {task.task_id} is {task.status}" for task in busy[:5])
                raise WaitTimeout(
                    f"the sandbox has not settled after {timeout:g} s: {named or 'a schedule or a timeout is due'}"
                )
            time.sleep(_POLL_SECONDS)

    def advance(self, by: float | timedelta, timeout: float | timedelta = _SETTLE_SECONDS) -> None:
        """Move the clock on, by seconds or a timedelta. It stops to `settle` first, at each due time, and last."""
        __tracebackhide__ = True
        if not 0 <= seconds("an advance", by) < (self._last_moment - self.now()).total_seconds():
            raise InvalidArgument(f"the clock can only advance, and by less than 90 years in all: not by {by!r}")
        end = self.now() + (by if isinstance(by, timedelta) else timedelta(seconds=by))
        self.settle(timeout)
        while self.now() < end:
            [due] = self._rows(_NEXT_DUE, end)
            self._clock.move_to(due.moment)
            self._rows(_WAKE_WORKERS, self.now())
            self.settle(timeout)

    @overload
    def result(self, task_id: TaskId[_T], timeout: float | timedelta | None = None) -> _T: ...
    @overload
    def result(
        self, task_id: str, timeout: float | timedelta | None = None, *, type: Workflow[Any, _T] | type[_T]
    ) -> _T: ...
    @overload
    def result(self, task_id: str, timeout: float | timedelta | None = None, *, type: Any = None) -> Json: ...
    def result(self, task_id: str, timeout: float | timedelta | None = None, *, type: Any = None) -> Any:
        """`settle`, then return a task's result. Raise TaskFailed, or WaitTimeout if it is left waiting."""
        __tracebackhide__ = True
        timeout = _SETTLE_SECONDS if timeout is None else timeout
        self.settle(timeout)
        self._require_awake(task_id, "ended")
        # A kept task may yet be ended by its work in the background.
        return super().result(task_id, timeout, type=type)

    def close(self) -> None:
        """Stop the worker, and drop the database."""
        super().close()
        if not self._origin:
            self._parts.close()

    def _read_reply(self, caller: Caller, shape: Shape | None) -> None:
        """Time stands still, so `call` would wait for ever for a task that has settled without a reply."""
        __tracebackhide__ = True
        self.settle()
        super()._read_reply(caller, shape)
        if not caller.done:
            self._require_awake(caller.task_id, "replied")

    def _require_awake(self, task_id: str, awaited: str) -> None:
        __tracebackhide__ = True
        task = self.task(task_id)
        if task.status == "ready" and not self._rows(_BUSY, self.now()):
            raise WaitTimeout(f"task {task_id} has not {awaited}: its concurrency key holds it back")
        if task.status == "waiting" and task.holder is None:
            state = f"is stopped: {task.notice}" if task.stopped else f"waits for {task.wait or 'its start_at'}"
            hint = f". It falls due if you advance by {task.ready_at - self.now()}" if task.ready_at else ""
            raise WaitTimeout(f"task {task_id} has not {awaited}: it {state}{hint}")

    def _require_worker(self, task: Any) -> None:
        __tracebackhide__ = True
        if task.kind not in self._kinds:
            raise NoetaError(f"task {task.task_id} is of kind {task.kind!r}, and the app has only {self._kinds}")
        if task.queue not in self._queues:
            raise NoetaError(f"task {task.task_id} is on queue {task.queue!r}: add that to the sandbox's `queue`")

    def _rows(self, query: str, *arguments: object) -> list[Any]:
        return self._db.execute(query, arguments, binary=True).fetchall()
