"""The connections of a client that was given a DSN.

They are not in a psycopg pool, which connects in the background: that turns a wrong password into a timeout, backs off
for minutes after an outage, and must be opened and closed.
"""

import os
import select
from collections import deque
from typing import Any, Generic, TypeVar
from weakref import WeakKeyDictionary

import psycopg
from psycopg.pq import TransactionStatus

from noeta_pg._dsn import parse, resolve
from noeta_pg.client._plan import Plan, Query
from noeta_pg.client._sessions import is_read_only
from noeta_pg.errors import NoetaError

MAX_CONNECTIONS = 10
#: How many of them, or of a caller's pool, watchers may use at once.
MAX_FOR_WATCHERS = 3
#: A connection that has served this many calls is worth the round trip that finds out whether it can prepare.
_CALLS_BEFORE_PREPARING = 5

# The user's DSN overrides these.
_DEFAULTS = {
    "fallback_application_name": "noeta-pg client",
    "connect_timeout": 10,
    "keepalives_idle": 30,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 45_000,  # Keepalives do not cover a server that vanishes just before a call.
}

C = TypeVar("C", bound=psycopg.BaseConnection[Any])


def options(dsn: str) -> dict[str, Any]:
    given = parse(dsn)
    defaults = {name: value for name, value in _DEFAULTS.items() if name not in given}
    hosts = f"{given.get('host') or os.environ.get('PGHOST')} {given.get('hostaddr') or os.environ.get('PGHOSTADDR')}"
    if "," in hosts and "target_session_attrs" not in given and "PGTARGETSESSIONATTRS" not in os.environ:
        defaults["target_session_attrs"] = "read-write"
    # No prepared statements, which a transaction pooler would lose, until `Idle.probe` has found that there is none.
    return {**defaults, "client_encoding": "utf8", "autocommit": True, "prepare_threshold": None}


def require_no_transaction(conn: psycopg.Connection[Any] | psycopg.AsyncConnection[Any]) -> None:
    if not conn.closed and (not conn.autocommit or conn.info.transaction_status in _IN_TRANSACTION):
        raise NoetaError(
            "watch, result and call cannot wait inside your transaction: no worker sees what it sent until it "
            "commits. Commit, then call them on a client made from a DSN, a pool or an autocommit connection."
        )


_IN_TRANSACTION = (TransactionStatus.INTRANS, TransactionStatus.INERROR)


def _prepare_if_direct(conn: psycopg.BaseConnection[Any]) -> Plan[None]:
    [row] = yield Query("select pg_catalog.pg_backend_pid() as pid", ())
    if row["pid"] == conn.pgconn.backend_pid:  # A pooler makes up the one that it announces.
        conn.prepare_threshold = 0


class Idle(Generic[C]):
    """Where to connect, and the connections that are between calls."""

    def __init__(self, dsn: str | None) -> None:
        found = resolve(dsn)
        if found is None:
            raise NoetaError(
                "No database: pass a DSN, or set NOETA_DSN or libpq's PG* variables. "
                "`noeta-pg embedded dsn` prints the DSN of the command line's own Postgres."
            )
        self.dsn = found
        self.options = options(found)
        self._connections: deque[C] = deque()
        self._calls = WeakKeyDictionary[C, int]()
        self._pid = os.getpid()
        self._closed = False
        self._wants_primary = (self.options | parse(found)).get("target_session_attrs") in ("read-write", "primary")

    def take(self) -> C | None:
        """Return a connection that the server has not hung up on. It costs no round trip."""
        while conn := self._pop():
            poll = select.poll()
            poll.register(conn.fileno(), select.POLLIN)
            if not poll.poll(0):  # All that a server says to an idle connection is goodbye.
                return conn
            conn.pgconn.finish()
        return None

    def probe(self, conn: C) -> Plan[None] | None:
        """Count a call. Once in a busy connection's life, return a plan to run first, which may let it prepare."""
        self._calls[conn] = calls = self._calls.get(conn, 0) + 1
        return _prepare_if_direct(conn) if calls == _CALLS_BEFORE_PREPARING + 1 else None

    def give_back(self, conn: C) -> None:
        if conn.pgconn.transaction_status == TransactionStatus.IDLE:
            self._connections.append(conn)
        else:
            conn.pgconn.finish()
        if self._closed or (self._wants_primary and is_read_only(conn)):  # After a failover, the others are as stale.
            self._drop_all()

    def close(self) -> None:
        self._closed = True
        self._drop_all()

    def _drop_all(self) -> None:
        while conn := self._pop():
            conn.pgconn.finish()

    def _pop(self) -> C | None:
        if self._pid != os.getpid():  # After a fork they are the parent's.
            self._pid, self._connections = os.getpid(), deque()
        try:
            return self._connections.pop()
        except IndexError:
            return None
