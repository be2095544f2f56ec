"""Start threads for the worker's loop, which must neither wait for one to start nor be crowded out by them.

Each function gets a new thread. A pool would hand one step's thread-locals, such as a session with changes that were
never committed, to another task's step. And with a cap, steps that wait for each other would deadlock.
"""

import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Any

from noeta_pg import _forks

# A thread that computes keeps the interpreter for 5 ms at a time. So this is a turn for each of about four.
_SLOW_SECONDS = 0.02
_SAMPLES = 5
# Each look takes longer the more threads compute. This many take about a second for each thread.
_MOST_LOOKS = 40
_LINGER_SECONDS = 5

_Job = tuple[Future[Any], Callable[[], Any]]


class Starter:
    """Starts an owner's first thread at once, and its others more slowly while threads compete for the interpreter."""

    def __init__(self) -> None:
        self._reset()
        _forks.in_child(self, Starter._reset)

    def _reset(self) -> None:
        self._changed = threading.Condition()
        self._queued: dict[Hashable, deque[_Job]] = {}
        self._running = Counter[Hashable]()
        self._awake = False

    def submit(self, owner: Hashable, function: Callable[[], Any]) -> Future[Any]:
        """If the future is cancelled before the thread starts, the function is never called."""
        future: Future[Any] = Future()
        with self._changed:
            if not self._awake:
                threading.Thread(target=self._serve, name="noeta-pg starter", daemon=True).start()
                self._awake = True
            self._queued.setdefault(owner, deque()).append((future, function))
            self._changed.notify()
        return future

    def _serve(self) -> None:
        looks_left = 0
        while True:
            with self._changed:
                if not self._changed.wait_for(lambda: self._queued, _LINGER_SECONDS):
                    self._awake = False
                    return
                owner = min(self._queued, key=self._running.__getitem__)
                can_wait = self._running[owner] > 0
            if can_wait and looks_left:
                looks_left = looks_left - 1 if _is_crowded() else 0
            else:
                began = time.monotonic()
                if self._start_next(owner) and time.monotonic() - began > _SLOW_SECONDS:
                    looks_left = looks_left or _MOST_LOOKS

    def _start_next(self, owner: Hashable) -> bool:
        """Return False if that job had been cancelled."""
        with self._changed:
            future, function = self._queued[owner].popleft()
            if not self._queued[owner]:
                del self._queued[owner]
            if not future.set_running_or_notify_cancel():
                return False
            self._running[owner] += 1
        future.add_done_callback(lambda _: self._finished(owner))
        try:
            threading.Thread(target=_run, args=(future, function), name="noeta-step", daemon=True).start()
        except RuntimeError as error:  # The system has no more threads to give.
            future.set_exception(error)
        return True

    def _finished(self, owner: Hashable) -> None:
        with self._changed:
            self._running[owner] -= 1
            if self._running[owner] <= 0:
                del self._running[owner]


def _run(future: Future[Any], function: Callable[[], Any]) -> None:
    try:
        future.set_result(function())
    except BaseException as error:
        future.set_exception(error)
        del future  # The error's traceback has this frame. In a cycle, the function's locals would stay alive.


def _is_crowded() -> bool:
    """Whether a thread that gives up the interpreter, as the loop does for every read and write, waits long for it."""
    began = time.monotonic()
    for _ in range(_SAMPLES):
        time.sleep(0.001)
    return time.monotonic() - began > _SAMPLES * _SLOW_SECONDS
