"""Turns a stretch of a log into spans of time. All times are seconds since 1970."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from noeta_pg.client._plan import Row

_MOST_BARS = 100
_MOST_LISTED = 10

_RECALLS = "TaskRetried", "TaskRewound"

_READY = "ready", "ready, with no worker yet"
_WORKING = "running", "working"
_LOST = "lost", "an attempt that was lost with its worker"
_HANDED_BACK = "ready", "handed back by its worker, and not yet taken by another"
_AWAITED = {
    "approval": "an approval",
    "question": "an answer",
    "signal": "a signal",
    "message": "a message",
    "group": "children",
    "timer": "a timer",
}


@dataclass
class _Span:
    state: str
    label: str
    #: Of the event at which it began.
    seq: int
    began: float
    seconds: float = 0


class _Spans:
    def __init__(self) -> None:
        self.all: list[_Span] = []

    @property
    def state(self) -> str | None:
        return self.all[-1].state if self.all else None

    def begin(self, what: tuple[str, str], seq: int, at: float) -> None:
        if not self.all or (self.all[-1].state, self.all[-1].label) != what:
            self.all.append(_Span(*what, seq, self.close(at)))

    def close(self, at: float) -> float:
        """End the last span, though not before it began, and return when that was."""
        if not self.all:
            return at
        last = self.all[-1]
        last.seconds = max(at - last.began, 0)
        return last.began + last.seconds


def timeline(turns: Sequence[Row], task: Row, is_whole: bool) -> dict[str, Any]:
    """`turns` are the events at which a task may have changed state. `is_whole` if its log ends with the last."""
    spans, pause = _Spans(), None
    for turn in turns:
        _arrive(spans, turn)
        pause = turn["pause"] or pause
        _leave(spans, turn, pause)
        pause = None if turn["type"] == "Waiting" else pause
    last = turns[-1]
    ended = spans.close(_reach_now(spans, last, task) if is_whole and task["status"] != "ended" else last["at"])

    kept = [span for span in spans.all if span.seconds > 0]
    totals = dict[str, float]()
    for span in kept:
        totals[span.state] = totals.get(span.state, 0) + span.seconds
    return {
        "began": spans.all[0].began,
        "ended": ended,
        "totals": totals,
        "count": len(kept),
        "spans": [asdict(span) for span in kept] if len(kept) <= _MOST_BARS else None,
        "slices": _slices(kept) if len(kept) > _MOST_BARS else None,
        "longest": [asdict(span) for span in sorted(kept, key=lambda span: -span.seconds)[:_MOST_LISTED]],
    }


def _arrive(spans: _Spans, turn: Row) -> None:
    """Account for the time up to an event."""
    if not spans.all or turn["type"] in _RECALLS or not turn["epoch"]:
        return
    is_claim = turn["epoch"] != turn["previous_epoch"]
    claimed = _claimed(turn["epoch"], turn["previous_at"], turn["at"]) if is_claim else turn["at"]
    before = turn["seq"] - 1
    if turn["type"] == "StepAttemptAbandoned":
        spans.begin(_LOST, before, turn["previous_at"])
    elif spans.state in ("waiting", "stopped"):
        if turn["woken_at"] is not None and turn["woken_at"] < claimed:
            spans.begin(_READY, before, turn["woken_at"])
    elif spans.state == "running" and is_claim:
        spans.begin(_HANDED_BACK, before, turn["previous_at"])
    if _is_a_workers(turn):
        spans.begin(_WORKING, turn["seq"], claimed)


def _leave(spans: _Spans, turn: Row, pause: Row | None) -> None:
    """Begin what follows an event."""
    seq, at = turn["seq"], turn["at"]
    if turn["type"] == "Waiting":
        spans.begin(_waiting(turn["waits_on"], pause), seq, at)
    elif turn["type"] == "TaskEnded":
        spans.begin(("ended", "ended, until it was retried"), seq, at)
    elif turn["type"] == "TaskCreated" and (turn["start_at"] or at) > at:
        spans.begin(("waiting", "waiting for its start time"), seq, at)
    elif turn["type"] in ("TaskCreated", "TaskForked", *_RECALLS):
        spans.begin(_READY, seq, at)
    elif _is_a_workers(turn) or not spans.all:
        spans.begin(_WORKING, seq, at)


def _is_a_workers(turn: Row) -> bool:
    """An imported history has no epoch. A retry or a rewind first takes the inbox, with no worker."""
    return bool(turn["epoch"]) and not (turn["type"] == "InputTaken" and turn["next_type"] in _RECALLS)


def _reach_now(spans: _Spans, last: Row, task: Row) -> float:
    """Account for the time since the last event, of which only the task's row tells."""
    seq, since, now = last["seq"], last["at"], float(task["now"])
    is_running = task["status"] == "running"
    is_lost = task["known"]["interrupted"] or (is_running and task["lease_until"] < now)
    if task["epoch"] != last["epoch"] and (is_running or is_lost):
        if spans.state == "running":
            spans.begin(_HANDED_BACK, seq, since)
        since = _claimed(task["epoch"], since, now)
        spans.begin(_WORKING, seq, since)
    if is_lost:
        spans.begin(_LOST, seq, since)
    elif task["ready_at"] is not None and task["ready_at"] < now:
        spans.begin(_READY, seq, task["ready_at"])
    return now


def _claimed(epoch: int, earliest: float, latest: float) -> float:
    """A claim is not logged, but its epoch is its time in microseconds, unless a clock has been changed."""
    return epoch / 1e6 if earliest <= epoch / 1e6 <= latest else latest


def _waiting(waits_on: list[str], pause: Row | None) -> tuple[str, str]:
    if waits_on == ["stopped"]:
        return "stopped", "stopped, for a person"
    names = {**_AWAITED}
    if pause and pause["why"] == "throttle":
        names["timer"] = "its turn under a throttle"
    elif pause:
        names["timer"] = f"the next attempt at {pause['what'] or 'a call'}"
    return "waiting", f"waiting for {' or '.join(dict.fromkeys(names.get(on, on) for on in waits_on))}"


def _slices(spans: Sequence[_Span]) -> list[dict[str, float]]:
    """Cut the time into equal parts, and return how many seconds of each went on each state."""
    began = spans[0].began
    width = (spans[-1].began + spans[-1].seconds - began) / _MOST_BARS
    slices: list[dict[str, float]] = [{} for _ in range(_MOST_BARS)]
    for span in spans:
        start, end = span.began - began, span.began - began + span.seconds
        for n in range(int(start / width), min(int(end / width) + 1, _MOST_BARS)):
            if (seconds := min(end, (n + 1) * width) - max(start, n * width)) > 0:
                slices[n][span.state] = slices[n].get(span.state, 0) + seconds
    return slices
