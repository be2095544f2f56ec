"""One claim on one task, as its handler sees it."""

import asyncio
import inspect
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from datetime import datetime
from typing import Any

from noeta_pg._attachment import Attachment
from noeta_pg._handler import Event
from noeta_pg.client import AsyncClient
from noeta_pg.worker._fold import Fold
from noeta_pg.worker._host import Host
from noeta_pg.worker._kept import Kept, KeptClaim
from noeta_pg.worker._kernel import Row
from noeta_pg.worker._lease import Lease
from noeta_pg.worker._log import Log
from noeta_pg.worker._seat import Seat


class Claim:
    """A handler's only way to change its task. Whatever it appends or takes is folded into `state`."""

    def __init__(self, host: Host, row: Row, lease: Lease, fold: Fold, log: Log, kept: Kept, seat: Seat) -> None:
        self.task_id: str = row["task_id"]
        self.epoch: int = row["epoch"]
        self.parent_id: str | None = row["parent_id"]
        self.root_id: str = row["root_id"]
        self.depth: int = row["depth"]
        self.unattended: bool = row["unattended"]
        self.tenant: str | None = row["tenant"]
        #: What the task was started with as `context`.
        self.context: dict[str, Any] = row["context"] or {}
        #: For the handler's own use: whatever lives in this process, and no longer than this claim.
        self.local: dict[Any, Any] = {}

        self._host = host
        self._lease = lease
        self._fold = fold
        self._log = log
        self._kept = kept
        self._seat = seat

    @property
    def held(self) -> bool:
        """False once the task has been handed back, or the claim lost."""
        return self._lease.held

    @property
    def cancelled(self) -> bool:
        """The task has had a full cancel, and can only clean up and end."""
        return self._lease.news.cancelled

    @property
    def kept_lost(self) -> bool:
        """What an earlier holder kept in its process is gone. True until the task next waits."""
        return self._log.kept_lost

    @property
    def state(self) -> Any:
        """The fold of the log so far."""
        return self._fold.state

    @property
    def draining(self) -> bool:
        """The worker is about to stop: finish what is in flight, begin nothing, and return from `step`."""
        return self._host.draining

    @property
    def client(self) -> AsyncClient:
        """A client on the worker's connections, for reading other tasks. What it writes is not fenced.

        It is confined to the task's tenant. That of a task with no tenant sees every task.
        """
        client = self._host.kernel.client
        return client if self.tenant is None else client._confined(self.tenant)

    def now(self) -> datetime:
        """The time by the database's clock, which is the one that deadlines and timers go by."""
        return self._lease.now()

    def lease_left(self) -> float:
        """The seconds for which the claim is certain to last, even if it is never renewed again."""
        return self._lease.left()

    async def append(self, *events: Event, **patch: Any) -> None:
        """Log events and apply a patch, whose keys are those of `noeta.append`, all or nothing.

        It outlasts a database restart, and happens exactly once even if the caller is cancelled meanwhile.
        """
        await self._log.append(events, patch)
        if self._seat.aside:
            await self._come_back()

    async def take(self) -> None:
        """Take whatever is unread into the log. The worker does this between steps."""
        await self._log.take()
        if self._seat.aside:
            await self._come_back()

    async def transact(self, work: Callable[[Any], Any]) -> None:
        """Commit the writes of `work(connection)` with the events that it returns, behind the fence.

        An async function gets an async psycopg connection; any other gets a plain one, in a thread. If the connection
        fails before the commit, or another transaction keeps the task's row locked, `work` is rolled back and called
        again. A full cancel stops it as it would any effect.
        """
        observer = self._host.observer
        with observer.transacting(self) if observer else nullcontext():
            await self._log.transact(work)
        if self._seat.aside:
            await self._come_back()

    def stream(self, activity: str, text: str, *, thinking: bool = False) -> None:
        """Add to the live text of an activity in flight. Watchers see it, until it finishes; the log never does.

        A model's `thinking` is shown apart from its reply.
        """
        if self.held:
            self._kept.stream(activity, text, thinking)

    async def until_woken(self) -> None:
        """Return once an unread item wakes the task, or its wait falls due. Call `take` next."""
        while not await self._lease.next_news():
            pass

    def keep(self, on_lost: Callable[[], object] | None = None) -> KeptClaim:
        """Keep the claim through waits, for the sake of work that lives in this process.

        `on_lost` is called, to stop that work, if the claim is over first: the task ended or stopped, the lease was
        lost, or the worker is shutting down.
        """
        self._lease.require()
        if inspect.iscoroutinefunction(on_lost):
            raise TypeError("on_lost is called and not awaited, so it cannot be an `async def` function")
        return self._kept.keep(on_lost)

    def on_close(self, callback: Callable[[], object]) -> None:
        """Have `callback` called when the claim is over, however that comes about. It does not keep the claim."""
        self._lease.require()
        self._kept.on_close(callback)

    async def _come_back(self) -> None:
        """The claim gave up its slot while it waited for a locked row, and the handler must not go on without one."""
        if self.held:
            await self._seat.come_back()

    # For the handlers of this package

    def _reserve(self) -> None:
        """From the next append on, keep the task from workers of earlier releases, which would misread its log."""
        self._log.reserve()

    async def _read(self, query: str, arguments: Sequence[Any]) -> list[Row]:
        """It outlasts a database restart."""
        return await self._log.read(query, arguments)

    async def _attach(self, file: Attachment) -> dict[str, Any]:
        """Return the file's reference. If a crash keeps that out of the log, the bytes still go with their task."""
        arguments = [self.task_id, file.data, file.media_type, file.name]
        [row] = await self._read("select noeta.attach(%s, %b, %s, %s) as reference", arguments)
        reference: dict[str, Any] = row["reference"]
        return reference

    async def _attachment(self, id: str) -> bytes:
        [row] = await self._read("select noeta.attachment(%s, %s) as data", [self.task_id, id])
        return bytes(row["data"])

    @property
    def _code(self) -> str:
        return self._host.kernel.code

    def _clean_up_before_exit(self, task: asyncio.Task[None]) -> None:
        """Have a stopping worker wait for work that is cancelled with the claim."""
        self._host.background.add(task)
        task.add_done_callback(self._host.background.discard)

    @property
    def _is_traced(self) -> bool:
        return self._host.observer is not None

    @property
    def _cancel_heard(self) -> bool:
        """The inbox has a cancel that would interrupt the step."""
        return self._lease.news.cancel_heard

    @property
    def _defers_cancel(self) -> bool:
        """The step will take a cancel by itself, and must not be interrupted for one."""
        return self._lease.news.defers_cancel

    @_defers_cancel.setter
    def _defers_cancel(self, defers: bool) -> None:
        self._lease.news.defers_cancel = defers
