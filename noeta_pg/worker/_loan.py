"""Takes a connection back from a thread that nobody waits for any more."""

import contextlib
import os
import socket
import threading
from collections.abc import Iterator
from typing import Any

import psycopg

_CANCEL_SECONDS = 5


class Loan:
    """A thread cannot be stopped. But its statement can, and its session, which frees its locks."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._recalled = False
        self._lent: psycopg.Connection[Any] | None = None

    @contextlib.contextmanager
    def of(self, conn: psycopg.Connection[Any]) -> Iterator[None]:
        with self._lock:
            if self._recalled:
                raise psycopg.OperationalError("the transaction was cancelled")
            self._lent = conn
        try:
            yield
        finally:
            with self._lock:
                self._lent = None
                if self._recalled:
                    conn.close()

    def recall(self) -> None:
        """It does not block."""
        self._recalled = True
        threading.Thread(target=self._cut_off, name="noeta-pg recall", daemon=True).start()

    def _cut_off(self) -> None:
        with self._lock:
            if conn := self._lent:
                with contextlib.suppress(psycopg.Error):
                    conn.cancel_safe(timeout=_CANCEL_SECONDS)
                # Closing it would free what the thread may be using.
                with contextlib.suppress(psycopg.Error, OSError), socket.socket(fileno=os.dup(conn.fileno())) as wire:
                    wire.shutdown(socket.SHUT_RDWR)
