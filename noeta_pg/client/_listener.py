"""One listening connection for all of a client's watchers, on a thread that lives only while it is needed."""

import contextlib
import selectors
import socket
import threading
import time
from collections.abc import Callable
from typing import Any, Self

import psycopg
from psycopg import sql
from psycopg.conninfo import make_conninfo

from noeta_pg import _forks
from noeta_pg._dsn import cleaned, parse
from noeta_pg.client._connections import Idle, options
from noeta_pg.client._sessions import is_pooled, is_read_only

_LINGER_SECONDS = 10.0
_RETRY_SECONDS = 1.0


class Listener:
    """Calls a channel's functions on each notification, and whenever some may have been missed."""

    def __init__(self, dsn: str | None) -> None:
        self._dsn = dsn
        self._closed = False
        self._pooled: bool | None = None
        self._reset()
        _forks.in_child(self, Listener._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._wakes: dict[str, set[Callable[[], None]]] = {}
        self._thread: threading.Thread | None = None
        self._bell: socket.socket | None = None

    @classmethod
    def of(cls, source: object, listen_dsn: str | None) -> Self:
        listen_dsn = cleaned(listen_dsn or "")
        parse(listen_dsn)  # On the thread, a mistake in it would go unseen.
        return cls(listen_dsn or (source.dsn if isinstance(source, Idle) else None))

    def connect_like(self, conn: psycopg.BaseConnection[Any]) -> None:
        """Learn where to connect, for a client that was given no DSN. LISTEN would disturb a borrowed connection."""
        if self._dsn is None:
            self._dsn = make_conninfo(conn.info.dsn, password=conn.info.password or None)

    def add(self, channel: str, wake: Callable[[], None]) -> None:
        with self._lock:
            if self._pooled:  # Watchers poll.
                return
            self._wakes.setdefault(channel, set()).add(wake)
            if not (self._thread and self._thread.is_alive()):
                self._bell, ear = socket.socketpair()
                self._bell.setblocking(False)
                self._thread = threading.Thread(
                    target=self._run, args=(self._bell, ear), name="noeta-pg listener", daemon=True
                )
                self._thread.start()
        self._ring()

    def remove(self, channel: str, wake: Callable[[], None]) -> None:
        # No lock: the garbage collector may close an abandoned watch on a thread that holds it.
        self._wakes.get(channel, set()).discard(wake)
        self._ring()

    def close(self) -> None:
        self._closed = True
        self._ring()
        for channel in list(self._wakes):
            self._wake(channel)

    def _ring(self) -> None:
        with contextlib.suppress(OSError):  # It is ringing already, or the thread has gone.
            if self._bell:
                self._bell.send(b".")

    def _wake(self, channel: str) -> None:
        for wake in list(self._wakes.get(channel, ())):
            wake()

    def _wanted(self) -> set[str]:
        with self._lock:
            self._wakes = {channel: wakes for channel, wakes in self._wakes.items() if wakes}
            return set(self._wakes)

    def _retires(self) -> bool:
        with self._lock:
            if self._closed or not any(self._wakes.values()):
                self._thread = None
                return True
            return False

    def _run(self, bell: socket.socket, ear: socket.socket) -> None:
        assert self._dsn is not None
        with bell, ear:
            while True:
                try:
                    if self._pooled is None:
                        self._pooled = is_pooled(self._dsn, options(self._dsn))
                    if self._pooled:
                        return None
                    with contextlib.closing(psycopg.connect(self._dsn, **options(self._dsn))) as conn:
                        return self._listen(conn, ear)
                except psycopg.Error:  # Watchers poll meanwhile.
                    time.sleep(_RETRY_SECONDS)
                    if self._retires():
                        return None

    def _listen(self, conn: psycopg.Connection[Any], ear: socket.socket) -> None:
        listening = self._tune(conn, set())
        with selectors.DefaultSelector() as selector:
            selector.register(conn.fileno(), selectors.EVENT_READ)
            selector.register(ear, selectors.EVENT_READ)
            while True:
                for notification in list(conn.notifies(timeout=0)):
                    self._wake(notification.channel)
                ready = {key.fileobj for key, _ in selector.select(_LINGER_SECONDS)}
                if (self._closed or not ready) and self._retires():
                    return
                if ear in ready:
                    ear.recv(65536)
                    listening = self._tune(conn, listening)

    def _tune(self, conn: psycopg.Connection[Any], listening: set[str]) -> set[str]:
        wanted = self._wanted()
        commands = [sql.SQL("listen {}").format(sql.Identifier(channel)) for channel in wanted - listening]
        commands += [sql.SQL("unlisten {}").format(sql.Identifier(channel)) for channel in listening - wanted]
        if commands:
            conn.execute(sql.SQL(";").join(commands))
            if is_read_only(conn):
                raise psycopg.OperationalError("the server is no longer the primary")
        for channel in wanted - listening:
            self._wake(channel)
        return wanted
