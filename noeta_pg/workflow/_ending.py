"""How a workflow's end is recorded and reported."""

import asyncio
import logging
import traceback
from typing import Any

from noeta_pg import _failure
from noeta_pg._handler import Event
from noeta_pg.errors import StepFailed
from noeta_pg.workflow._ops import is_timer
from noeta_pg.workflow._records import opening
from noeta_pg.workflow._replay import Replay, Restart

log = logging.getLogger("noeta_pg.workflow")

_MOST_CUT_OFF = 1000


class StepTraceback(Exception):
    """Where a step failed, as the log has it."""


def ending(replay: Replay, cut_short_by: str | None = None) -> dict[str, Any]:
    error, cancel = _error_of(replay), replay.winding.cancel
    end: dict[str, Any]
    if cancel:
        stated = {"code": "cancelled", "message": cancel["reason"] or "no reason given"}
        end = {"outcome": "cancelled", "error": stated if error is None else _located(error)}
        if undone := left_undone(replay):
            why = f" ({cut_short_by})" if cut_short_by else ""
            end["error"]["message"] += f"; its clean-up stopped at {', '.join(undone)}{why}"
            end["error"]["undone"] = undone
    elif error is not None:
        end = {"outcome": "failed", "error": _located(error)}
    else:
        end = {"outcome": "completed", "result": replay.main.result()}
    if end["outcome"] != "completed":
        end["fault"] = replay.fault(error)
    unread = replay.inbox.unread()
    return {**end, "unread": unread} if unread else end


def restart(replay: Replay) -> dict[str, Any] | None:
    """The patch's `restart`, if that is how the function is over."""
    if replay.next_input is None or replay.winding.cancel or _error_of(replay):
        return None
    if not (replay.main.cancelled() or replay.main.exception()):
        return None  # It caught the restart, and returned.
    return {"input": replay.next_input[0], "unread": replay.inbox.spans()}


def cut_off(replay: Replay) -> list[Event]:
    """Name the steps that may have begun and have no record, so that a retry can give them their keys again.

    A transaction that was rolled back has none, nor has a step that ran ahead and was interrupted at once.
    """
    steps = [step for step in replay.unlogged_steps() if step.retry_safe]
    listed = [opening("StepStarted", step).data for step in steps[:_MOST_CUT_OFF]]
    return [Event("StepsCutOff", {"steps": listed})] if listed else []


def left_undone(replay: Replay) -> list[str]:
    """The calls of a clean-up that were not carried out."""
    winding = replay.winding
    if not (replay.open.all or winding.refused):
        return []
    ops = [op for op in replay.open_ops() if op.compensates or not winding.is_held_back]
    waiting = [op for op in ops if not is_timer(op)] or ops
    return list(dict.fromkeys(_failure.shorten(call, 200) for call in (*winding.refused, *map(str, waiting))))[:20]


def report(task_id: str, replay: Replay, end: dict[str, Any]) -> None:
    """Log an error, which is how error trackers hear of it."""
    error = _error_of(replay)
    if isinstance(error, StepFailed) and hasattr(error, "error") and error.__cause__ is None:
        BaseException.__setattr__(error, "__cause__", StepTraceback(f"\n{error.error['traceback']}"))
    if end["outcome"] == "cancelled" and "undone" in end["error"]:
        _failure.log_error(log, f"task {task_id!r} is cancelled: {end['error']['message']!r}", error)
    elif error is not None:
        step = f" in step {end['error']['step']!r}" if "step" in end["error"] else ""
        _failure.log_error(log, f"task {task_id!r} failed{step}", error)
    elif undone := left_undone(replay):
        log.warning("task %r has ended, and a branch that outlived it was left at %s", task_id, ", ".join(undone))


def _error_of(replay: Replay) -> BaseException | None:
    if not replay.main.done():
        return None
    if replay.main.cancelled():
        return None if replay.winding.cancel or replay.next_input else asyncio.CancelledError()
    error = replay.main.exception()
    if isinstance(error, BaseExceptionGroup) and replay.next_input:
        return error.split(Restart)[1]
    return None if isinstance(error, Restart) else error


def _located(error: BaseException) -> dict[str, Any]:
    """The error's record, with the step that raised it and the line of the workflow's own file that it came through."""
    record = _failure.describe(error)
    frames = [
        frame for frame in traceback.extract_tb(error.__traceback__) if "noeta_pg/workflow/" not in frame.filename
    ]
    if own := [frame for frame in frames if frame.filename == frames[0].filename]:
        record["line"] = f"{own[-1].filename}:{own[-1].lineno} in {own[-1].name}"
    if isinstance(error, StepFailed) and "step" in getattr(error, "error", ()):
        record["step"] = _failure.shorten(error.error["step"], 500)
        record["traceback"] += "\nThe workflow called that step from:\n" + "".join(traceback.format_list(frames[-20:]))
    return record
