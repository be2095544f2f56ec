"""Works out where a function that failed or was cancelled went wrong, which is where a retry goes on from."""

import asyncio
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from noeta_pg.workflow._ops import Op, Step, Wait, is_timer


class Setback(NamedTuple):
    #: How far the journal had been read, and how many calls the function had made.
    position: int
    calls: int
    #: The call that came to nothing, if one did.
    op: Op | None
    #: None, with no `op`, if the function was cancelled or is over.
    error: BaseException | None
    #: The children whose failure the function was told of.
    children: Sequence[str] = ()


def fault(
    setbacks: list[Setback], error: BaseException | None, ops: Sequence[Op | None], still_open: Iterable[Op]
) -> dict[str, Any]:
    """The `fault` of the task's end. It is at the first setback that the error came from, or else at the end."""
    causes = _causes(error)
    first = next(
        (n for n, each in enumerate(setbacks) if id(each.error) in causes or not (each.op or each.error)), len(setbacks)
    )
    if any(isinstance(cause, BaseExceptionGroup) for cause in causes.values()):
        first = _before_the_group_cancelled(setbacks, first, ops)
    if first < len(setbacks) and isinstance(setbacks[first].error, asyncio.CancelledError):
        while first and setbacks[first - 1].position == setbacks[first].position and setbacks[first - 1].op:
            first -= 1  # The timeout that cancelled it.

    calls = setbacks[first].calls if first < len(setbacks) else len(ops)
    lost = [*(each.op for each in setbacks[first:] if each.op), *still_open]
    return {
        "calls": calls,
        "ops": sorted({op.number for op in lost if op.number < calls and _begins_again(op)}),
        "handled": [child for each in setbacks[:first] for child in each.children],
    }


def _begins_again(op: Op) -> bool:
    """A sleep keeps its time, and a timeout counts afresh."""
    if isinstance(op, Wait):
        return op.is_timeout if is_timer(op) else op.timeout is not None
    return not op.has_result if isinstance(op, Step) else op.is_refused


def _before_the_group_cancelled(setbacks: list[Setback], first: int, ops: Sequence[Op | None]) -> int:
    """A task group raises only once its other branches have been cancelled, and have cleaned up."""
    plain = len(ops)
    while plain and (op := ops[plain - 1]) and op.is_in_handler:
        plain -= 1
    while (
        first and isinstance(setbacks[first - 1].error, asyncio.CancelledError) and setbacks[first - 1].calls >= plain
    ):
        first -= 1
    return first


def _causes(error: BaseException | None) -> dict[int, BaseException]:
    found: dict[int, BaseException] = {}
    pending = [error]
    while pending:
        if (each := pending.pop()) is not None and id(each) not in found:
            found[id(each)] = each
            members = each.exceptions if isinstance(each, BaseExceptionGroup) else ()
            pending += [each.__cause__, each.__context__, *members]
    return found
