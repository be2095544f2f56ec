"""How a workflow's end is recorded and reported."""

import asyncio
import logging
import traceback
from typing import Any

from noeta_pg import _failure
from noeta_pg.errors import StepFailed
from noeta_pg.workflow._ops import is_timer
from noeta_pg.workflow._replay import Replay

log = logging.getLogger("noeta_pg.workflow")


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
    unread = replay.inbox.unread()
    return {**end, "unread": unread} if unread else end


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
        return None if replay.winding.cancel else asyncio.CancelledError()
    return replay.main.exception()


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
