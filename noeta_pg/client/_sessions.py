"""What is at the other end of a connection."""

from typing import Any

import psycopg

_ROUNDS = 5


def is_read_only(conn: psycopg.BaseConnection[Any]) -> bool:
    """Whether the server has said that it takes no writes. It costs no round trip."""
    if conn.closed:
        return False
    said = conn.pgconn.parameter_status
    return b"on" in (said(b"default_transaction_read_only"), said(b"in_hot_standby"))


def is_pooled(dsn: str, options: dict[str, Any]) -> bool:
    """Whether a DSN leads to a transaction pooler.

    Ask before LISTEN. Through such a pooler it would stay behind in a shared session, whose later users would get the
    notifications.
    """
    with psycopg.connect(dsn, **options) as first:
        pid = _pid(first)
        if pid == first.info.backend_pid:  # A pooler makes up the one that it announces.
            return False
        with psycopg.connect(dsn, **options) as second:
            # The two take turns with one session, or else the first is moved to another.
            return any(_pid(second) == pid or _pid(first) != pid for _ in range(_ROUNDS))


def _pid(conn: psycopg.Connection[Any]) -> int:
    [(pid,)] = conn.execute("select pg_catalog.pg_backend_pid()")
    return int(pid)
