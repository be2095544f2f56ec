"""What open operations ask of the kernel: events and activities."""

from datetime import UTC, datetime, timedelta
from typing import Any

from noeta_pg import _failure
from noeta_pg._handler import Event
from noeta_pg.workflow._ops import Notice, Op, Spawn, Step

_MAX_BACKOFF = timedelta(hours=1)


def opening(kind: str, op: Op, **data: Any) -> Event:
    """A record that may be the operation's first."""
    data = {"op": op.number, "on": op.on, "name": op.name, **data}
    if op.digest:
        data["digest"] = op.digest
    return Event(kind, data)


def started(step: Step) -> Event:
    return opening("StepStarted", step, attempt=step.attempt, effect=not step.retry_safe)


def activity(step: Step, cleanup: bool) -> dict[str, Any]:
    return {
        "id": str(step.number),
        "name": step.name[:120],
        "effect": not step.retry_safe,
        "cleanup": cleanup,
        "in_doubt_until": "resume",
    }


def announcement(op: Op) -> Event:
    """The event that puts an operation other than a step into the log."""
    if isinstance(op, Spawn):
        return opening("ChildSpawned", op, child_id=op.child["task_id"])
    if isinstance(op, Notice):
        return Event("core/notice", {"op": op.number, "origin": "workflow", "text": op.text})
    return opening("WaitStarted", op, until=op.until and iso(op.until))


def failure(step: Step, error: BaseException, now: datetime, may_retry: bool, rules: int) -> Event:
    retry = {}
    if may_retry and step.attempt <= step.retries:
        pause = min(step.backoff * 2 ** min(step.attempt - 1, 20), max(_MAX_BACKOFF, step.backoff))
        retry = {"retry_at": iso(now + pause)}
    return finished(step, now, error=_failure.describe_fully(error, with_parts=rules > 1), **retry)


def finished(step: Step, now: datetime, **outcome: Any) -> Event:
    if step.on == "transaction":
        return opening("StepFinished", step, **outcome, at=iso(now))
    return Event("StepFinished", {"op": step.number, "on": "step", "name": step.name, **outcome, "at": iso(now)})


def iso(moment: datetime) -> str:
    return (moment if moment.tzinfo is UTC else moment.astimezone(UTC)).isoformat()
