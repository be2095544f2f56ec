"""The client for threads."""

import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Self, overload
from uuid import UUID
from weakref import WeakKeyDictionary

import psycopg
from psycopg.rows import dict_row
from psycopg_pool import ConnectionPool

from noeta_pg import _forks
from noeta_pg._json import Json
from noeta_pg._types import Shape, TaskId
from noeta_pg.client import _attachments, _back, _erasing, _reads, _schedules, _throttles, _verbs
from noeta_pg.client._arguments import HasKind, InputDoesNotFit, shape_of_result
from noeta_pg.client._borrowed import adapt, is_usable, wrong_target
from noeta_pg.client._calling import Caller
from noeta_pg.client._connections import MAX_CONNECTIONS, MAX_FOR_WATCHERS, Idle, require_no_transaction
from noeta_pg.client._following import PASSING, Follower
from noeta_pg.client._listener import Listener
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

# Clients of several tenants may share a caller's connection, and none may come between another's statements.
_turns = WeakKeyDictionary[psycopg.Connection[Any], threading.Lock]()


def _method(plan: Callable[_P, Plan[T]]) -> Callable[Concatenate["Client", _P], T]:
    def method(self: "Client", /, *args: _P.args, **kwargs: _P.kwargs) -> T:
        steps = plan(*args, **kwargs)
        with self._connection() as conn:
            return _run(steps, conn, isinstance(self._source, Idle), self._tenant)

    document(method, plan)
    return method


class Client(Confinable):
    """Calls the kernel, from any number of threads.

    `target` is a DSN (by default NOETA_DSN, or libpq's PG* variables), a pool, or your own connection. On that, calls
    join your transaction, and never commit or roll it back. Otherwise each call commits. `listen_dsn` is a direct
    connection for LISTEN, when `target` goes through a pooler. With `tenant`, it sees that tenant's tasks alone.
    """

    def __init__(
        self,
        target: str | ConnectionPool[Any] | psycopg.Connection[Any] | None = None,
        *,
        listen_dsn: str | None = None,
        tenant: str | UUID | None = None,
    ) -> None:
        if not isinstance(target, str | ConnectionPool | psycopg.Connection | None):
            raise wrong_target("Client takes a DSN, or psycopg's ConnectionPool or Connection", target)
        self._source: Idle[psycopg.Connection[Any]] | ConnectionPool[Any] | psycopg.Connection[Any]
        self._source = Idle(target) if isinstance(target, str | None) else target
        self._listener = Listener.of(self._source, listen_dsn)
        self._tenant = None if tenant is None else checked(tenant)
        self._renew_limits()
        _forks.in_child(self, Client._renew_limits)

    if TYPE_CHECKING:

        @overload
        def start(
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
        def start(  # type: ignore[overload-overlap]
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
        def start(
            self,
            kind: str | HasKind,
            input: Json = ...,
            task_id: str | None = ...,
            queue: str = ...,
            options: _Options = ...,
            *,
            history: _History = ...,
        ) -> str: ...
        def start(self, *args: Any, **kwargs: Any) -> Any: ...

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

    def watch(self, task_id: str, after_seq: int = 0) -> Generator[LogEvent, None, None]:
        """Yield a task's events after a seq, each once and in order, as they are logged, until the task ends."""
        woken = threading.Event()
        with Follower(task_id, self._listener, woken.set, None) as follower:
            while True:
                for event in self._follow(follower, follower.read_log(after_seq)) or ():
                    after_seq = event.seq
                    yield event
                if follower.done:
                    return
                woken.wait(follower.pause())
                woken.clear()

    def watch_transcript(self, task_id: str, after_seq: int = 0) -> Generator[TranscriptEntry, None, None]:
        """Yield a conversation's entries after a seq as they come, until the task ends.

        A "live" entry has all of the reply so far, and in its data what is pending. It stands only until the next
        entry: show it in place of the last. At a "rewind" entry, drop those from its `before_seq` on.
        """
        woken = threading.Event()
        with Follower(task_id, self._listener, woken.set, None) as follower:
            while True:
                for entry in self._follow(follower, follower.read_transcript(after_seq)) or ():
                    after_seq = entry.seq or after_seq
                    yield entry
                if follower.done:
                    return
                woken.wait(follower.pause())
                woken.clear()

    def watch_turn(
        self, task_id: str, turn: int | None = None, *, after_seq: int = 0, timeout: float | timedelta | None = None
    ) -> Generator[TurnEvent, None, None]:
        """Yield what happens in one turn, from its start, until it ends or needs a person.

        `turn` is what `say` returned. Without it, this is the turn that is open, or next to begin, or else the last.
        To go on after an answer, pass the last event's `seq` as `after_seq`. Raise WaitTimeout after `timeout` seconds.
        """
        woken = threading.Event()
        with TurnFollower(task_id, self._listener, woken.set, timeout, turn, after_seq) as follower:
            while True:
                yield from self._follow(follower, follower.read_turn()) or ()
                if follower.done:
                    return
                woken.wait(follower.pause())
                woken.clear()

    @overload
    def result(self, task_id: TaskId[T], timeout: float | timedelta | None = None) -> T: ...
    @overload
    def result(
        self, task_id: str, timeout: float | timedelta | None = None, *, type: "Workflow[Any, T] | type[T]"
    ) -> T: ...
    @overload
    def result(self, task_id: str, timeout: float | timedelta | None = None, *, type: Any = None) -> Json: ...
    def result(self, task_id: str, timeout: float | timedelta | None = None, *, type: Any = None) -> Any:
        """Wait for a task to end, and return its result. Raise TaskFailed, or WaitTimeout after `timeout` seconds.

        An id that `start` gave knows a typed workflow's result type. For any other, `type` is the workflow or a type.
        """
        shape = shape_of_result(task_id, type)
        woken = threading.Event()
        with Follower(task_id, self._listener, woken.set, timeout) as follower:
            while True:
                self._follow(follower, follower.read_end(shape))
                if follower.done:
                    return follower.result
                woken.wait(follower.pause())
                woken.clear()

    @overload
    def call(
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
    def call(
        self,
        task_id: str,
        name: str,
        data: Json = None,
        timeout: float | timedelta | None = None,
        *,
        dedupe_key: str | None = None,
        type: Any = None,
    ) -> Json: ...
    def call(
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
        woken = threading.Event()
        with Caller(task_id, self._listener, woken.set, timeout) as caller:
            with self._connection() as conn:
                if conn is self._source:
                    require_no_transaction(conn)
                _run(caller.send(name, data, dedupe_key), conn, isinstance(self._source, Idle), self._tenant)
            while True:
                self._read_reply(caller, shape)
                if caller.done:
                    return caller.result
                woken.wait(caller.pause())
                woken.clear()

    def close(self) -> None:
        """Close the connections that this client opened. A pool or connection that it was given stays open."""
        self._closed = True
        if self._origin:
            return
        self._listener.close()
        if isinstance(self._source, Idle):
            self._source.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _renew_limits(self) -> None:
        self._calls = threading.Semaphore(MAX_CONNECTIONS)
        self._watchers = threading.Semaphore(MAX_FOR_WATCHERS)

    def _read_reply(self, caller: Caller, shape: Shape | None) -> None:
        self._follow(caller, caller.read_reply(shape))

    def _follow(self, follower: Follower, plan: Plan[T]) -> T | None:
        try:
            with (self._origin or self)._watchers, self._connection() as conn:
                if conn is self._source:
                    require_no_transaction(conn)
                self._listener.connect_like(conn)
                return _run(plan, conn, isinstance(self._source, Idle), self._tenant)
        except PASSING as error:
            follower.ride_out(error, can_reconnect=not isinstance(self._source, psycopg.Connection))
            return None

    @contextmanager
    def _connection(self) -> Iterator[psycopg.Connection[Any]]:
        source = self._source
        if self._is_closed:
            raise NoetaError("This client has been closed.")
        if isinstance(source, Idle):
            with (self._origin or self)._calls:
                conn = source.take() or psycopg.connect(source.dsn, **source.options)
                try:
                    if probe := source.probe(conn):
                        _run(probe, conn, own=True, tenant=None)
                    yield conn
                finally:
                    source.give_back(conn)
        elif isinstance(source, ConnectionPool):
            with source.connection() as conn:
                yield conn
        else:
            yield source


def _run(plan: Plan[T], conn: psycopg.Connection[Any], own: bool, tenant: str | None) -> T:
    # Not conn.cursor(): the caller's cursor factory may use other placeholders.
    with psycopg.Cursor(conn, row_factory=dict_row) as cursor:
        switch = None if own else adapt(cursor)
        try:
            if switch:
                cursor.execute(switch[0].sql, switch[0].arguments)
            query = next(plan)
            while True:
                with nullcontext() if own else _turns.setdefault(conn, threading.Lock()):
                    rows = _fetch(cursor, query, own) if tenant is None else _fetch_for(tenant, cursor, query, own)
                query = plan.send(rows)
        except StopIteration as finished:
            result: T = finished.value
            return result
        except psycopg.Error as error:
            raise explained(error, conn) from None
        finally:
            if switch and is_usable(conn):
                cursor.execute(switch[1].sql, switch[1].arguments)


def _fetch(cursor: psycopg.Cursor[Row], query: Query, own: bool) -> list[Row]:
    cursor.execute(query.sql, query.arguments, prepare=query.prepare if own else None, binary=True)
    return cursor.fetchall()


def _fetch_for(tenant: str, cursor: psycopg.Cursor[Row], query: Query, own: bool) -> list[Row]:
    visit, rows = Visit(cursor.connection, tenant), None
    try:
        cursor.execute(visit.enter(), prepare=False).nextset()
        visit.admit(cursor.fetchall())
        rows = _fetch(cursor, query, own)
    finally:
        if last := visit.leave(succeeded=rows is not None):
            cursor.execute(last, prepare=False)
    return rows
