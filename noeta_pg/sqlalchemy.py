"""SQLAlchemy inside `ctx.transaction`."""

import functools
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    ExitStack,
    asynccontextmanager,
    contextmanager,
)
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeVar, overload

import psycopg
from psycopg.rows import tuple_row
from sqlalchemy import Connection, Engine, NullPool, create_engine, event
from sqlalchemy.orm import Session
from sqlalchemy.util import await_only, greenlet_spawn

from noeta_pg._orms._joining import AsyncGuest, Execute, Guest, Habits, SyncGuest, execute_on, running_on, visit
from noeta_pg._orms._running import AnyConnection, Database, Running, outside

if TYPE_CHECKING:  # It needs greenlet, which a program that is not async may lack.
    from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine, AsyncSession

__all__ = ["connection", "session"]

_T = TypeVar("_T")

# Execution options that only a transaction which has not begun could take.
_BEGUN = {"isolation_level", "postgresql_readonly", "postgresql_deferrable"}

# How a shared engine learns which transaction it is to connect to.
_admit: ContextVar[Callable[[Any], Guest]] = ContextVar("noeta_pg.sqlalchemy")


@overload
def session(
    conn: psycopg.Connection[Any], factory: Callable[[], Session] | None = None
) -> AbstractContextManager[Session]: ...
@overload
def session(
    conn: psycopg.AsyncConnection[Any], factory: "Callable[[], AsyncSession] | None" = None
) -> "AbstractAsyncContextManager[AsyncSession]": ...
def session(conn: AnyConnection, factory: Callable[[], Any] | None = None) -> Any:
    """A `with` block whose Session writes on `conn`, so that its changes commit with the step's record.

    `conn` is what `ctx.transaction` passed to its function. If that is async, use `async with`, for an AsyncSession.
    `factory` is your own `sessionmaker`, if you have one. Pending changes are flushed at the end of the block.
    """
    running = running_on(conn, "noeta_pg.sqlalchemy.session")
    if isinstance(conn, psycopg.Connection):
        return _session(running, _made(factory or Session, Session))
    from sqlalchemy.ext.asyncio import AsyncSession

    return _in_greenlet(_session(running, _made(factory or AsyncSession, AsyncSession)))


@overload
def connection(conn: psycopg.Connection[Any], engine: Engine | None = None) -> AbstractContextManager[Connection]: ...
@overload
def connection(
    conn: psycopg.AsyncConnection[Any], engine: "AsyncEngine | None" = None
) -> "AbstractAsyncContextManager[AsyncConnection]": ...
def connection(conn: AnyConnection, engine: Any = None) -> Any:
    """As `session`, for a Core Connection or AsyncConnection. It is set up like those of `engine`, if you give one."""
    running = running_on(conn, "noeta_pg.sqlalchemy.connection")
    if isinstance(conn, psycopg.Connection):
        return _connection(running, engine and _checked(engine, Engine, "`engine`"))
    from sqlalchemy.ext.asyncio import AsyncEngine

    return _in_greenlet(_connection(running, engine and _checked(engine, AsyncEngine, "`engine`").sync_engine))


def _made(factory: Callable[[], Any], kind: type[_T]) -> _T:
    if not callable(factory):
        raise TypeError(f"`factory` must be callable, as a sessionmaker is, not {type(factory).__name__}")
    return _checked(factory(), kind, "what `factory` makes")


def _checked(value: object, kind: type[_T], what: str) -> _T:
    if not isinstance(value, kind):
        raise TypeError(f"for this transaction's function, {what} must be {kind.__name__}, not {type(value).__name__}")
    return value


@contextmanager
def _session(running: Running, given: Any) -> Iterator[Any]:
    """For an AsyncSession too, in a greenlet."""
    inner: Session = getattr(given, "sync_session", given)
    if inner.in_transaction():
        raise RuntimeError("the session has begun a transaction of its own. Enter the block before you use it")
    before = given.bind, inner.join_transaction_mode, inner.expire_on_commit
    with _connection(running, inner.bind.engine if inner.bind else None) as bind:
        given.bind, inner.join_transaction_mode = bind, "control_fully"
        try:
            yield given
            inner.expire_on_commit = False  # So that `return order.id` works after the block.
            inner.commit()
        finally:
            given.bind, inner.join_transaction_mode, inner.expire_on_commit = before  # A scoped session lives on.
            inner.close()


@contextmanager
def _connection(running: Running, theirs: Engine | None) -> Iterator[Any]:
    """For an async connection too, in a greenlet."""
    conn = running.conn
    is_async = isinstance(conn, psycopg.AsyncConnection)
    execute = _awaiting_on(conn) if isinstance(conn, psycopg.AsyncConnection) else execute_on(conn)
    with ExitStack() as stack:
        options: dict[str, Any] = {}
        if theirs:
            stack.enter_context(_habits_of(theirs, running, execute).adopted(execute))
            options = {name: value for name, value in theirs.get_execution_options().items() if name not in _BEGUN}

        def admit(adapters: Any) -> Guest:
            guest = AsyncGuest(conn, adapters) if is_async else SyncGuest(conn, adapters)
            stack.enter_context(visit(guest, execute))
            return guest

        engine = _engine(running.identified(execute), is_async, *_json_functions(theirs))
        token = _admit.set(admit)
        try:
            joined = engine.connect().execution_options(**options)
        finally:
            _admit.reset(token)
        try:
            yield _as_async(joined) if is_async else joined
            if joined.closed or joined.invalidated:
                raise RuntimeError("the connection was closed before the end of its `with` block")
            joined.commit()
            joined.connection.commit()  # The function may have written on `conn` itself meanwhile.
        finally:
            joined.close()


def _habits_of(engine: Engine, running: Running, execute: Execute) -> Habits:
    whose = f"the engine for {engine.url}"
    if engine.dialect.name != "postgresql":
        raise ValueError(f"{whose} is not the tasks' database, so it cannot join their transaction")
    with outside(), engine.connect() as own:
        return Habits.of(own.connection, running, execute, whose)


def _json_functions(engine: Engine | None) -> list[Any]:
    return [getattr(engine and engine.dialect, name, None) for name in ("_json_serializer", "_json_deserializer")]


@functools.lru_cache(maxsize=64)
def _engine(_database: Database, is_async: bool, dumps: Any, loads: Any) -> Engine:
    """Transactions share one, for the sake of its compiled statements and what it has learnt of the database."""
    url = "postgresql+psycopg_async://" if is_async else "postgresql+psycopg://"
    engine = create_engine(url, poolclass=NullPool, json_serializer=dumps, json_deserializer=loads)

    @event.listens_for(engine, "do_connect")
    def connect(dialect: Any, _record: object, _args: object, parameters: dict[str, Any]) -> Any:
        admit = _admit.get(None)
        if admit is None:
            raise RuntimeError("noeta_pg.sqlalchemy lends one connection for each `with` block, and opens no other")
        guest = admit(parameters["context"])

        async def ready() -> Guest:
            return guest

        return dialect.loaded_dbapi.connect(async_creator_fn=ready) if is_async else guest

    return engine


def _as_async(joined: Connection) -> "AsyncConnection":
    from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine

    return AsyncConnection(AsyncEngine(joined.engine), joined)


def _awaiting_on(conn: psycopg.AsyncConnection[Any]) -> Execute:
    async def execute(statement: str, arguments: Any = None) -> list[Any]:
        cursor = await psycopg.AsyncCursor(conn, row_factory=tuple_row).execute(statement, arguments)
        return await cursor.fetchall() if cursor.description else []

    return lambda *args: await_only(execute(*args))


@asynccontextmanager
async def _in_greenlet(block: AbstractContextManager[_T]) -> AsyncIterator[_T]:
    """SQLAlchemy's async classes work in the same way: they run its sync code where that can await."""
    value = await greenlet_spawn(block.__enter__)
    try:
        yield value
    except BaseException as error:
        await greenlet_spawn(block.__exit__, type(error), error, error.__traceback__)
        raise
    await greenlet_spawn(block.__exit__, None, None, None)
