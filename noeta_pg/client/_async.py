"""The client for asyncio."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine, Iterable, Mapping
from contextlib import asynccontextmanager, nullcontext, suppress
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Self, overload
from uuid import UUID
from weakref import WeakKeyDictionary

import psycopg
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool

from noeta_pg._json import Json
from noeta_pg._types import TaskId
from noeta_pg.client import _attachments, _back, _erasing, _reads, _schedules, _throttles, _verbs
from noeta_pg.client._arguments import HasKind, InputDoesNotFit, shape_of_result
from noeta_pg.client._borrowed import adapt, is_usable, wrong_target
from noeta_pg.client._calling import Caller
from noeta_pg.client._connections import MAX_CONNECTIONS, MAX_FOR_WATCHERS, Idle, require_no_transaction
from noeta_pg.client._following import PASSING, Follower
from noeta_pg.client._listener import Listener
from noeta_pg.client._loops import PerLoop
from noeta_pg.client._offers import Offers
from noeta_pg.client._plan import Plan, Query, Row, T, document, explained
from noeta_pg.client._records import LogEvent, TranscriptEntry, TurnEvent
from noeta_pg.client._tenants import Confinable, Visit, checked
from noeta_pg.client._turns import TurnFollower
from noeta_pg.errors import NoetaError

if TYPE_CHECKING:
    from noeta_pg.workflow._workflow import In, Out, Workflow

_P = ParamSpec("_P")
_Options = Mapping[str, Any] | None
_History = Iterable[Mapping[str, Any] | TranscriptEntry] | None
_Connection = psycopg.AsyncConnection[Any]

# Clients of several tenants may share a caller's connection, and none may come between another's statements.
_turns = WeakKeyDictionary[_Connection, asyncio.Lock]()


def _method(plan: Callable[_P, Plan[T]]) -> Callable[Concatenate["AsyncClient", _P], Coroutine[Any, Any, T]]:
    async def method(self: "AsyncClient", /, *args: _P.args, **kwargs: _P.kwargs) -> T:
        steps = plan(*args, **kwargs)
        self._require_open()
        # An offer is one statement for unrelated callers, so it has no tenant.
        may_offer = plan is _verbs.signal and self._own and self._tenant is None
        return await (self._signal(steps) if may_offer else self._run(steps))

    document(method, plan)
    return method


class AsyncClient(Confinable):
    """`Client`, for any number of asyncio tasks. `target` is a DSN, an AsyncConnectionPool or an AsyncConnection."""

    def __init__(
        self,
        target: str | AsyncConnectionPool[Any] | _Connection | None = None,
        *,
        listen_dsn: str | None = None,
        tenant: str | UUID | None = None,
    ) -> None:
        if not isinstance(target, str | AsyncConnectionPool | psycopg.AsyncConnection | None):
            raise wrong_target("AsyncClient takes a DSN, or psycopg's AsyncConnectionPool or AsyncConnection", target)
        self._source: Idle[_Connection] | AsyncConnectionPool[Any] | _Connection
        self._source = Idle(target) if isinstance(target, str | None) else target
        self._own = isinstance(self._source, Idle)
        self._listener = Listener.of(self._source, listen_dsn)
        self._calls = PerLoop(lambda: asyncio.Semaphore(MAX_CONNECTIONS))
        self._watchers = PerLoop(lambda: asyncio.Semaphore(MAX_FOR_WATCHERS))
        self._offers = PerLoop(lambda: Offers(self._connection))
        # Signals that wait for locked rows leave a connection for the offers of the rest.
        self._declined = PerLoop(lambda: asyncio.Semaphore(MAX_CONNECTIONS - 1))
        self._tenant = None if tenant is None else checked(tenant)

    if TYPE_CHECKING:

        @overload
        async def start(
            self,
            kind: Workflow[In, Out],
            input: In | None = ...,
            task_id: str | None = ...,
            queue: str = ...,
            options: _Options = ...,
            *,
            history: _History = ...,
        ) -> TaskId[Out]: ...
        @overload
        async def start(  # type: ignore[overload-overlap]
            self,
            kind: Workflow[Any, Any],
            input: object,
            task_id: str | None = ...,
            queue: str = ...,
            options: _Options = ...,
            *,
            history: _History = ...,
        ) -> InputDoesNotFit: ...
        @overload
        async def start(
            self,
            kind: str | HasKind,
            input: Json = ...,
            task_id: str | None = ...,
            queue: str = ...,
            options: _Options = ...,
            *,
            history: _History = ...,
        ) -> str: ...
        async def start(self, *args: Any, **kwargs: Any) -> Any: ...

    else:
        start = _method(_verbs.start)

    start_many = _method(_verbs.start_many)
    say = _method(_verbs.say)
    attach = _method(_attachments.attach)
    attachment = _method(_attachments.attachment)
    signal = _method(_verbs.signal)
    answer = _method(_verbs.answer)
    cancel = _method(_verbs.cancel)
    stop_turn = _method(_verbs.stop_turn)
    resume = _method(_verbs.resume)
    label = _method(_verbs.label)
    throttle = _method(_throttles.throttle)
    pause_throttle = _method(_throttles.pause_throttle)
    retry = _method(_back.retry)
    retry_many = _method(_back.retry_many)
    rewind = _method(_back.rewind)
    fork = _method(_back.fork)
    fork_many = _method(_back.fork_many)
    schedule = _method(_schedules.schedule)
    unschedule = _method(_schedules.unschedule)
    pause_schedule = _method(_schedules.pause_schedule)
    run_schedule = _method(_schedules.run_schedule)
    schedules = _method(_schedules.schedules)
    deliver = _method(_verbs.deliver)
    deliver_many = _method(_verbs.deliver_many)
    task = _method(_reads.task)
    tasks = _method(_reads.tasks)
    find = _method(_reads.find)
    requests = _method(_reads.requests)
    events = _method(_reads.events)
    transcript = _method(_reads.transcript)
    usage = _method(_reads.usage)
    spent = _method(_reads.spent)
    purge = _method(_erasing.purge)
    purge_many = _method(_erasing.purge_many)
    prune = _method(_erasing.prune)

    async def watch(self, task_id: str, after_seq: int = 0) -> AsyncGenerator[LogEvent, None]:
        """Yield a task's events after a seq, each once and in order, as they are logged, until the task ends."""
        alarm = Alarm()
        with Follower(task_id, self._listener, alarm.ring, None) as follower:
            while True:
                for event in await self._follow(follower, follower.read_log(after_seq)) or ():
                    after_seq = event.seq
                    yield event
                if follower.done:
                    return
                await alarm.sleep(follower.pause())

    async def watch_transcript(self, task_id: str, after_seq: int = 0) -> AsyncGenerator[TranscriptEntry, None]:
        """Yield a conversation's entries after a seq as they come, until the task ends.

        A "live" entry has all of the reply so far, and in its data what is pending. It stands only until the next
        entry: show it in place of the last. At a "rewind" entry, drop those from its `before_seq` on.
        """
        alarm = Alarm()
        with Follower(task_id, self._listener, alarm.ring, None) as follower:
            while True:
                for entry in await self._follow(follower, follower.read_transcript(after_seq)) or ():
                    after_seq = entry.seq or after_seq
                    yield entry
                if follower.done:
                    return
                await alarm.sleep(follower.pause())

    async def watch_turn(
        self, task_id: str, turn: int | None = None, *, after_seq: int = 0, timeout: float | timedelta | None = None
    ) -> AsyncGenerator[TurnEvent, None]:
        """Yield what happens in one turn, from its start, until it ends or needs a person.

        `turn` is what `say` returned. Without it, this is the turn that is open, or next to begin, or else the last.
        To go on after an answer, pass the last event's `seq` as `after_seq`. Raise WaitTimeout after `timeout` seconds.
        """
        alarm = Alarm()
        with TurnFollower(task_id, self._listener, alarm.ring, timeout, turn, after_seq) as follower:
            while True:
                for event in await self._follow(follower, follower.read_turn()) or ():
                    yield event
                if follower.done:
                    return
                await alarm.sleep(follower.pause())

    @overload
    async def result(self, task_id: TaskId[T], timeout: float | timedelta | None = None) -> T: ...
    @overload
    async def result(
        self, task_id: str, timeout: float | timedelta | None = None, *, type: "Workflow[Any, T] | type[T]"
    ) -> T: ...
    @overload
    async def result(self, task_id: str, timeout: float | timedelta | None = None, *, type: Any = None) -> Json: ...
    async def result(self, task_id: str, timeout: float | timedelta | None = None, *, type: Any = None) -> Any:
        """Wait for a task to end, and return its result. Raise TaskFailed, or WaitTimeout after `timeout` seconds.

        An id that `start` gave knows a typed workflow's result type. For any other, `type` is the workflow or a type.
        """
        shape = shape_of_result(task_id, type)
        alarm = Alarm()
        with Follower(task_id, self._listener, alarm.ring, timeout) as follower:
            while True:
                await self._follow(follower, follower.read_end(shape))
                if follower.done:
                    return follower.result
                await alarm.sleep(follower.pause())

    @overload
    async def call(
        self,
        task_id: str,
        name: str,
        data: Json = None,
        timeout: float | timedelta | None = None,
        *,
        dedupe_key: str | None = None,
        type: type[T],
    ) -> T: ...
    @overload
    async def call(
        self,
        task_id: str,
        name: str,
        data: Json = None,
        timeout: float | timedelta | None = None,
        *,
        dedupe_key: str | None = None,
        type: Any = None,
    ) -> Json: ...
    async def call(
        self,
        task_id: str,
        name: str,
        data: Json = None,
        timeout: float | timedelta | None = None,
        *,
        dedupe_key: str | None = None,
        type: Any = None,
    ) -> Any:
        """Send a task a signal, and return its reply; with `type`, as that type.

        Raise TaskEnded if no reply can come, or WaitTimeout after `timeout` seconds, which does not take the signal
        back. A call that repeats a `dedupe_key` sends nothing, and gets the reply to the first.
        """
        shape = shape_of_result(None, type)
        self._require_open()
        alarm = Alarm()
        with Caller(task_id, self._listener, alarm.ring, timeout) as caller:
            async with self._connection() as conn:
                if conn is self._source:
                    require_no_transaction(conn)
                await run(caller.send(name, data, dedupe_key), conn, self._own, self._tenant)
            while True:
                await self._follow(caller, caller.read_reply(shape))
                if caller.done:
                    return caller.result
                await alarm.sleep(caller.pause())

    async def close(self) -> None:
        """Close the connections that this client opened. A pool or connection that it was given stays open."""
        self._closed = True
        if self._origin:
            return
        self._listener.close()
        if isinstance(self._source, Idle):
            self._source.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _require_open(self) -> None:
        if self._is_closed:
            raise NoetaError("This client has been closed.")

    async def _run(self, plan: Plan[T]) -> T:
        async with self._connection() as conn:
            return await run(plan, conn, self._own, self._tenant)

    async def _signal(self, plan: Plan[Any]) -> Any:
        query = next(plan)
        if (seq := await self._offers().signal(*query.arguments)) is not None:
            return seq
        async with self._declined():
            return await self._run(_verbs.value_of(query))

    async def _follow(self, follower: Follower, plan: Plan[T]) -> T | None:
        self._require_open()
        try:
            async with self._watchers(), self._connection() as conn:
                if conn is self._source:
                    require_no_transaction(conn)
                self._listener.connect_like(conn)
                return await run(plan, conn, self._own, self._tenant)
        except PASSING as error:
            follower.ride_out(error, can_reconnect=not isinstance(self._source, psycopg.AsyncConnection))
            return None

    @asynccontextmanager
    async def _connection(self) -> AsyncIterator[_Connection]:
        source = self._source
        if isinstance(source, Idle):
            async with self._calls():
                conn = source.take() or await psycopg.AsyncConnection.connect(source.dsn, **source.options)
                try:
                    if probe := source.probe(conn):
                        await run(probe, conn, own=True, tenant=None)
                    yield conn
                finally:
                    source.give_back(conn)
        elif isinstance(source, AsyncConnectionPool):
            async with source.connection() as conn:
                yield conn
        else:
            yield source


class Alarm:
    """A sleep that another thread can cut short."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._rung = asyncio.Event()

    def ring(self) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._rung.set)

    async def sleep(self, seconds: float) -> None:
        timer = self._loop.call_later(seconds, self._rung.set)
        try:
            await self._rung.wait()
        finally:
            timer.cancel()
        self._rung.clear()


async def run(plan: Plan[T], conn: _Connection, own: bool, tenant: str | None) -> T:
    # Not conn.cursor(): the caller's cursor factory may use other placeholders.
    async with psycopg.AsyncCursor(conn, row_factory=dict_row) as cursor:
        switch = None if own else adapt(cursor)
        try:
            if switch:
                await cursor.execute(switch[0].sql, switch[0].arguments)
            query = next(plan)
            while True:
                async with nullcontext() if own else _turns.setdefault(conn, asyncio.Lock()):
                    rows = await (
                        _fetch(cursor, query, own) if tenant is None else _fetch_for(tenant, cursor, query, own)
                    )
                query = plan.send(rows)
        except StopIteration as finished:
            result: T = finished.value
            return result
        except psycopg.Error as error:
            raise explained(error, conn) from None
        finally:
            if switch and is_usable(conn):
                await cursor.execute(switch[1].sql, switch[1].arguments)


async def _fetch(cursor: psycopg.AsyncCursor[Row], query: Query, own: bool) -> list[Row]:
    await cursor.execute(query.sql, query.arguments, prepare=query.prepare if own else None, binary=True)
    return await cursor.fetchall()


async def _fetch_for(tenant: str, cursor: psycopg.AsyncCursor[Row], query: Query, own: bool) -> list[Row]:
    visit, rows = Visit(cursor.connection, tenant), None
    try:
        await cursor.execute(visit.enter(), prepare=False)
        cursor.nextset()
        visit.admit(await cursor.fetchall())
        rows = await _fetch(cursor, query, own)
    finally:
        if last := visit.leave(succeeded=rows is not None):
            await cursor.execute(last, prepare=False)
    return rows
