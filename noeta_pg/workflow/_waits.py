"""The wait that a blocked function asks of the kernel."""

import itertools
from collections.abc import Iterable
from datetime import datetime
from typing import Any

from noeta_pg.workflow._open import OpenOps
from noeta_pg.workflow._ops import Op, Wait
from noeta_pg.workflow._records import iso

_MOST_EXACT = 16
# How many arms a coarse wait names besides its requests, so that a reader can see what sort of thing it waits for.
_SAMPLE = 3


def is_wide(ops: OpenOps, children: int) -> bool:
    """Whether naming every arm again at each wake would cost more than being woken by anything.

    A join of many children counts against that, since each of their ends would be a wake.
    """
    arms = len(ops.arms)
    return arms * arms > _MOST_EXACT * max(arms, children)


def exact(ops: OpenOps, now: datetime | None) -> dict[str, Any] | None:
    """The wait for whichever operation comes first. Nothing else wakes the task, so it never replays in vain."""
    first = now and ops.next_deadline(now)
    arms = [_arm(op, first) for op in ops.arms.values()]
    if first and len(ops.deadlines) > sum("until" in arm for arm in arms):
        arms.append({"on": "timer", "until": iso(first)})
    if len(arms) == 1:
        arms[0]["only"] = True
        return arms[0]
    return {"on": "any", "of": arms, "only": True} if arms else None


def coarse(ops: OpenOps, now: datetime | None) -> dict[str, Any]:
    """A wait that any item wakes. It names every request, since the kernel withdraws those that it leaves out."""
    first = now and ops.next_deadline(now)
    named = dict(itertools.islice(ops.arms.items(), _SAMPLE)) | ops.requests
    arms = [_arm(op, first, most_children=_MOST_EXACT) for op in named.values()]
    return {"on": "any", "of": [*arms, {"on": "timer", "until": iso(first)}] if first else arms}


def for_time(ops: Iterable[Op], now: datetime) -> dict[str, Any] | None:
    """The wait of a function that is being wound up, of whose operations only these steps and timers are served."""
    if not (deadlines := [op.until for op in ops if op.until]):
        return None
    first = max((until for until in deadlines if until <= now), default=min(deadlines))
    return {"on": "timer", "until": iso(first), "only": True}


def _arm(op: Wait, first: datetime | None, most_children: int | None = None) -> dict[str, Any]:
    arm: dict[str, Any] = {"on": op.on}
    if op.on == "signal":
        arm["ids"] = op.signals
    elif op.on == "children":
        arm["ids"] = list(itertools.islice(op.children, most_children))
    elif op.detail:
        arm |= {"ids": [op.request_id], "detail": {op.request_id: op.detail}}
    if op.until and first:
        arm["until"] = iso(max(op.until, first))
    return arm
