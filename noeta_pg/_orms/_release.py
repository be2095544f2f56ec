"""Give back the connections that Django and SQLAlchemy keep for a thread, when a step's thread ends.

Both expect to be told that a request is over. Neither is imported unless the program has imported it.
"""

import functools
import gc
import importlib
import logging
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakSet

log = logging.getLogger("noeta_pg.worker")

_this_thread = threading.local()


@contextmanager
def connections_released() -> Iterator[None]:
    """Wrap all that a thread does."""
    pid = os.getpid()
    _this_thread.checked_out = checked_out = WeakSet[Any]()
    if "sqlalchemy" in sys.modules:
        _hear_of_checkouts()
    try:
        yield
    finally:
        try:
            if pid == os.getpid():  # In a forked child they are the parent's.
                _close_djangos()
                if _any_held(checked_out):
                    arguments = (threading.current_thread(), checked_out)
                    threading.Thread(target=_collect, args=arguments, name="noeta-pg collector", daemon=True).start()
        except Exception:  # The step has had its effect, so its result stands.
            log.exception("a step's database connections could not be closed")


def _close_djangos() -> None:
    connections = getattr(sys.modules.get("django.db"), "connections", None)
    if connections is not None and sys.modules["django.conf"].settings.configured:
        for connection in connections.all(initialized_only=True):
            if not connection.allow_thread_sharing:
                connection.close()


@functools.cache
def _hear_of_checkouts() -> None:
    def note(_connection: object, _record: object, proxy: object) -> None:
        if hasattr(_this_thread, "checked_out"):
            _this_thread.checked_out.add(proxy)

    sqlalchemy = importlib.import_module("sqlalchemy")
    sqlalchemy.event.listen(sqlalchemy.pool.Pool, "checkout", note)


def _any_held(checked_out: WeakSet[Any]) -> bool:
    return any(proxy.is_valid for proxy in checked_out)


def _collect(thread: threading.Thread, checked_out: WeakSet[Any]) -> None:
    """A scoped session that was left open is garbage once its thread has gone, but only the collector finds it.

    To close it outright would be wrong for a session that the program still holds, and means to commit.
    """
    thread.join()
    # The young objects first, which is cheap. A failed step's traceback may hold the session for a while.
    for pause, generation in ((0, 1), (0.05, 2), (1, 2), (10, 2)):
        time.sleep(pause)
        if _any_held(checked_out):
            gc.collect(generation)
        if not _any_held(checked_out):
            return
