"""An operation is one call of a workflow function on its context. Its number is its identity in the log."""

import asyncio
import contextvars
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any


class Op:
    """What most operations leave alone is a default of the class, which costs nothing to set up."""

    #: These two are logged, and must be the same on every replay.
    on: str
    name: str
    number: int
    future: asyncio.Future[Any]
    #: When a wait times out, or a step's next attempt is due. Only `OpenOps.schedule` sets it.
    until: datetime | None = None
    #: Of its arguments: see _digests.
    digest: str | None = None
    #: What a step's digest was made from.
    objects: tuple[Any, ...] = ()
    #: The log has a record of it.
    logged: bool = False
    #: It undoes something, after a failure, so a cancel waits for it.
    compensates: bool = False
    #: Roughly how many bytes it adds to the append that announces it.
    size: int = 0

    def __str__(self) -> str:
        return describe(self.on, self.name)


@dataclass(eq=False)
class Step(Op):
    """`on` is "step" or "transaction"."""

    on: str
    name: str
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    retry_safe: bool
    retries: int
    backoff: timedelta
    context: contextvars.Context
    digest: str | None
    objects: tuple[Any, ...]
    attempt = 1
    #: The log has this attempt's start, and no outcome yet.
    started = False


@dataclass(eq=False)
class Wait(Op):
    """`on` is what the kernel waits on: "signal", "message", "approval", "question", "children" or "timer"."""

    on: str
    name: str
    timeout: timedelta | datetime | None
    detail: dict[str, Any] | None
    children: dict[str, None]  # Those that have not ended, in order.

    @property
    def request_id(self) -> str:
        return f"{self.on}-{self.number}"


@dataclass(eq=False)
class Spawn(Op):
    on = "spawn"
    name: str
    child: dict[str, Any]
    digest: str | None
    size: int


@dataclass(eq=False)
class Notice(Op):
    on = "notify"
    name = ""
    text: str
    size: int


@dataclass
class Failed:
    """The result of an operation that is to raise. An exception that was thrown into the function instead would hide
    from it the exceptions that its callers are handling, by which a compensation is known.
    """

    error: BaseException


def is_timer(op: Op) -> bool:
    return op.on == "timer"


def describe(on: str, name: str) -> str:
    what = {"children": "join", "timer": "sleep"}.get(on, on)
    return f'{what} "{name}"' if name else what
