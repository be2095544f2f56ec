"""What open operations ask of the kernel: events and activities."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from noeta_pg import _failure
from noeta_pg._handler import Event
from noeta_pg.workflow._ops import Notice, Op, Reply, Send, Spawn, Step


def opening(kind: str, op: Op, **data: Any) -> Event:
    """A record that may be the operation's first."""
    data = {"op": op.number, "on": op.on, "name": op.name, **data}
    if op.digest:
        data["digest"] = op.digest
    if op.place:
        data["place"] = op.place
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


def announcement(op: Op, is_cancelled: bool) -> Event:
    """The event that puts an operation other than a step into the log."""
    if isinstance(op, Spawn):
        flags = {"detached": op.child.get("detached"), "skipped": is_cancelled}
        return opening("ChildSpawned", op, child_id=op.child["task_id"], **{k: v for k, v in flags.items() if v})
    if isinstance(op, Send):
        return opening("Sent", op, to=op.delivery["task_id"])
    if isinstance(op, Reply):
        return opening("Replied", op, to=op.to, value=op.value)
    if isinstance(op, Notice):
        return Event("core/notice", {"op": op.number, "origin": "workflow", "text": op.text})
    return opening("WaitStarted", op, until=op.until and iso(op.until))


def outgoing(ops: Iterable[Op], is_cancelled: bool) -> dict[str, list[dict[str, Any]]]:
    """The patch that carries operations out. A cancelled task starts no children."""
    patch: dict[str, list[dict[str, Any]]] = {}
    for op in ops:
        if isinstance(op, Send):
            patch.setdefault("deliver", []).append(op.delivery)
        elif isinstance(op, Spawn) and not is_cancelled:
            patch.setdefault("children", []).append(op.child)
    return patch


def failure(step: Step, error: BaseException, now: datetime, may_retry: bool, rules: int) -> Event:
    pause = step.retry._pause_after(step.attempt, error) if may_retry and step.retry else None
    retry = {} if pause is None else {"retry_at": iso(now + pause)}
    return finished(step, now, error=_failure.describe_fully(error, with_parts=rules > 1), **retry)


def finished(step: Step, now: datetime, **outcome: Any) -> Event:
    if step.on == "transaction":
        return opening("StepFinished", step, **outcome, at=iso(now))
    return Event("StepFinished", {"op": step.number, "on": "step", "name": step.name, **outcome, "at": iso(now)})


def iso(moment: datetime) -> str:
    return (moment if moment.tzinfo is UTC else moment.astimezone(UTC)).isoformat()
