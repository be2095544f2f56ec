"""What each task's replay comes to, and whether the run is a pass."""

import contextlib
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import timedelta
from typing import Any, NamedTuple

from noeta_pg._app import App
from noeta_pg.client._arguments import seconds
from noeta_pg.errors import InvalidArgument
from noeta_pg.testing._replay._files import saved_logs
from noeta_pg.testing._replay._logs import Log
from noeta_pg.testing._replay._rehearsal import Rehearsal, TimedOut
from noeta_pg.workflow import Workflow

TIMEOUT_SECONDS = 10
_EVENTS_PER_TIMEOUT = 1000
# After this many in a row, the rest of a kind are not tried: 100,000 would take days.
_MOST_TIMEOUTS = 3
_MOST_SHOWN = 20

_FITS, _STOPS, _UNCHECKED, _WAITS, _STOPPED = "fit", "would stop", "not checked", "would wait", "already stopped"


class Finding(NamedTuple):
    task_id: str
    kind: str
    verdict: str
    reason: str

    def __str__(self) -> str:
        return "\t".join(map(printable, self))


class Check:
    """With `owns_all`, a task of a kind that the app lacks is a fault. Otherwise it may be another app's."""

    def __init__(self, app: App, timeout: float | timedelta, owns_all: bool) -> None:
        self._timeout = seconds("timeout", timeout)
        if not self._timeout > 0:
            raise InvalidArgument(f"timeout must be more than 0, not {timeout!r}")
        # A DurableAgent has one within it, for its tasks that began as workflows.
        found = {kind: getattr(each, "_workflow", each) for kind, each in app.handlers.items()}
        self.workflows = {kind: each for kind, each in found.items() if isinstance(each, Workflow)}
        self._app = app
        self._owns_all = owns_all
        self._verdicts = Counter[str]()
        self._timeouts = Counter[str]()
        self._no_code = Counter[str]()
        self._unknown = Counter[str]()

    @property
    def replayed(self) -> int:
        return self._verdicts[_FITS] + self._verdicts[_STOPS] + self._verdicts[_STOPPED]

    @property
    def faults(self) -> int:
        return self._verdicts[_STOPS] + self._verdicts[_UNCHECKED] + self._verdicts[_WAITS]

    def findings(self, logs: Iterable[Log]) -> Iterator[Finding]:
        """Yield the tasks that do not fit. It keeps only counts."""
        with contextlib.closing(Rehearsal()) as rehearsal:
            for log in logs:
                if (workflow := self.workflows.get(log.kind)) and workflow._replays(log.events):
                    verdict, reason = self._judge(rehearsal, workflow, log)
                elif log.kind not in self._app.handlers and self._owns_all:
                    verdict, reason = _WAITS, "the app has no such kind, so no worker of it would ever take the task"
                else:
                    (self._no_code if log.kind in self._app.handlers else self._unknown)[log.kind] += 1
                    continue
                self._verdicts[verdict] += 1
                if verdict != _FITS:
                    yield Finding(log.task_id, log.kind, verdict, reason)

    def summary(self) -> str:
        lines = []
        if self._no_code:
            lines.append(f"Skipped, since handlers and agents replay no code: {_by_kind(self._no_code)}.")
        if self._unknown:
            lines.append(
                f"Skipped, since the app has no such kind: {_by_kind(self._unknown)}. "
                "Unless another app has it, these tasks would wait for ever."
            )
        if self._verdicts:
            verdicts = [each for each in (_FITS, _STOPS, _WAITS, _UNCHECKED, _STOPPED) if self._verdicts[each]]
            lines.append("Tasks: " + ", ".join(f"{self._verdicts[each]:,} {each}" for each in verdicts) + ".")
        if not self.replayed:
            lines.append("No task was replayed, so nothing has been checked.")
        return "\n".join(lines)

    def _judge(self, rehearsal: Rehearsal, workflow: Workflow[Any, Any], log: Log) -> tuple[str, str]:
        if self._timeouts[log.kind] >= _MOST_TIMEOUTS:
            return _UNCHECKED, f"{_MOST_TIMEOUTS} tasks of its kind in a row timed out before it"
        limit = self._timeout * max(1, len(log.events) / _EVENTS_PER_TIMEOUT)
        try:
            misfit = rehearsal.misfit(workflow, log, limit)
        except TimedOut:
            self._timeouts[log.kind] += 1
            return _UNCHECKED, f"its replay timed out after {limit:g} s: the code may wait for a lock, or loop"
        except RuntimeError as error:
            return _UNCHECKED, str(error)
        self._timeouts[log.kind] = 0
        if misfit is None:
            return _FITS, ""
        return _STOPPED if log.stopped == "code_changed" else _STOPS, misfit


def assert_replays(app: App, path: str | os.PathLike[str], *, timeout: float | timedelta = TIMEOUT_SECONDS) -> None:
    """Raise AssertionError unless the app's code fits the logs that `noeta-pg replay --save` wrote to `path`.

    It needs no database, and runs no step. `timeout` is for one task, or for each 1,000 events of a longer log.
    """
    __tracebackhide__ = True
    if not isinstance(app, App):
        raise TypeError(f"assert_replays takes an App, not {type(app).__name__}")
    check = Check(app, timeout, owns_all=True)
    shown: list[str] = []
    for finding in check.findings(saved_logs(path)):
        if finding.verdict != _STOPPED and len(shown) < _MOST_SHOWN:
            shown.append(str(finding))
    if check.faults or not check.replayed:
        raise AssertionError("\n".join([check.summary(), *shown, *["…"] * (check.faults > len(shown))]))


def printable(text: str) -> str:
    """Return it on one line, with whatever a terminal would obey spelled out."""
    return "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in text)


def _by_kind(counts: Counter[str]) -> str:
    named = [f"{printable(kind)} ({count:,})" for kind, count in counts.most_common(_MOST_SHOWN)]
    return ", ".join(named) + (f" and {len(counts) - len(named):,} more" if len(counts) > len(named) else "")
