"""Reliability signals. They stay in this process, as log lines, counters and a callback, and are never events."""

import logging
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

log = logging.getLogger("noeta_pg.worker")

_LEVELS = {"suspended_without_wake": logging.DEBUG, "listener_up": logging.INFO}


class Signal(NamedTuple):
    """Something that an operator may want to know about a worker."""

    name: str
    task_id: str | None
    detail: str


class Signals:
    def __init__(self, callback: Callable[[Signal], object] | None) -> None:
        self.counters: Counter[str] = Counter()
        self._callback = callback

    def emit(self, name: str, task_id: str | None = None, detail: object = "") -> None:
        signal = Signal(name, task_id, str(detail).strip())
        self.counters[name] += 1
        log.log(_LEVELS.get(name, logging.WARNING), "%s%s: %r", name, f" {task_id!r}" if task_id else "", signal.detail)
        if self._callback:
            try:
                self._callback(signal)
            except Exception:
                log.exception("on_signal raised")
