"""What open operations ask of the kernel: events, children and a wait."""

from datetime import UTC, datetime, timedelta
from typing import Any

from noeta_pg import _failure
from noeta_pg._durations import deadline
from noeta_pg._handler import Event
from noeta_pg.workflow._ops import Notice, Op, Spawn, Step, Wait, is_timer

_MAX_BACKOFF = timedelta(hours=1)


def record(kind: str, op: Op, **data: Any) -> Event:
    return Event(kind, {"op": op.number, "on": op.on, "name": op.name, **data})


def opening(kind: str, op: Op, **data: Any) -> Event:
    """A record that may be the operation's first."""
    return record(kind, op, **data, **({"digest": op.digest} if op.digest else {}))


def activity(step: Step, cleanup: bool) -> dict[str, Any]:
    return {
        "id": str(step.number),
        "name": step.name[:120],
        "effect": not step.retry_safe,
        "cleanup": cleanup,
        "in_doubt_until": "resume",
    }


def announcement(op: Op, now: datetime) -> Event:
    """The event that puts an operation other than a step into the log."""
    if isinstance(op, Spawn):
        return opening("ChildSpawned", op, child_id=op.child["task_id"])
    if isinstance(op, Notice):
        return Event("core/notice", {"op": op.number, "origin": "workflow", "text": op.text})
    assert isinstance(op, Wait)
    # Set here as well as by the event, since the wait that needs it goes out in the same append.
    op.until = None if op.timeout is None else deadline(op.timeout, now)
    return opening("WaitStarted", op, until=op.until and iso(op.until))


def failure(step: Step, error: BaseException, now: datetime, may_retry: bool, rules: int) -> Event:
    retry = {}
    if may_retry and step.attempt <= step.retries:
        pause = min(step.backoff * 2 ** min(step.attempt - 1, 20), max(_MAX_BACKOFF, step.backoff))
        retry = {"retry_at": iso(now + pause)}
    return finished(step, now, error=_failure.describe_fully(error, with_parts=rules > 1), **retry)


def finished(step: Step, now: datetime, **outcome: Any) -> Event:
    return (opening if step.on == "transaction" else record)("StepFinished", step, **outcome, at=iso(now))


def wait_for(ops: list[Op], now: datetime) -> dict[str, Any] | None:
    """The wait for whichever of these comes first. Nothing else wakes the task, so it never replays in vain."""
    # The kernel fires only the earliest deadline. Those that have passed are made one, or each would cost a replay.
    deadlines = [op.until for op in ops if op.until]
    first = max((until for until in deadlines if until <= now), default=min(deadlines, default=now))
    arms = [_arm(op, first) for op in ops if isinstance(op, Wait) and not is_timer(op)]
    if any(op.until and (is_timer(op) or isinstance(op, Step)) for op in ops):
        arms.append({"on": "timer", "until": iso(first)})
    if not arms:
        return None
    return {**arms[0], "only": True} if len(arms) == 1 else {"on": "any", "of": arms, "only": True}


def _arm(op: Wait, first: datetime) -> dict[str, Any]:
    arm: dict[str, Any] = {"on": op.on}
    if op.on == "signal":
        arm["ids"] = [op.name]
    elif op.on == "children":
        arm["ids"] = list(op.children)
    elif op.detail:
        arm |= {"ids": [op.request_id], "detail": {op.request_id: op.detail}}
    if op.until:
        arm["until"] = iso(max(op.until, first))
    return arm


def iso(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat()
