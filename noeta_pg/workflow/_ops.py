"""An operation is one call of a workflow function on its context. Its number is its identity in the log."""

import asyncio
import contextvars
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any


@dataclass(eq=False, kw_only=True)
class Op:
    #: These two are logged, and must be the same on every replay.
    on: str
    name: str
    number: int = field(init=False)
    future: asyncio.Future[Any] = field(init=False)
    #: When a wait times out, or a step's next attempt is due. Only the log sets it.
    until: datetime | None = None
    #: Of its arguments: see _digests.
    digest: str | None = None
    #: What a step's digest was made from.
    objects: tuple[Any, ...] = ()
    #: The log has a record of it.
    logged: bool = False
    #: It undoes something, after a failure, so a cancel waits for it.
    compensates: bool = False

    def __str__(self) -> str:
        return describe(self.on, self.name)


@dataclass(eq=False, kw_only=True)
class Step(Op):
    """`on` is "step" or "transaction"."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    retry_safe: bool
    retries: int
    backoff: timedelta
    context: contextvars.Context = field(default_factory=contextvars.copy_context)
    attempt: int = 1
    #: The log has this attempt's start, and no outcome yet.
    started: bool = False


@dataclass(eq=False, kw_only=True)
class Wait(Op):
    """`on` is what the kernel waits on: "signal", "message", "approval", "question", "children" or "timer"."""

    timeout: timedelta | datetime | None
    detail: dict[str, Any] | None = None
    children: dict[str, None] = field(default_factory=dict)  # Those that have not ended, in order.

    @property
    def request_id(self) -> str:
        return f"{self.on}-{self.number}"


@dataclass(eq=False, kw_only=True)
class Spawn(Op):
    child: dict[str, Any]


@dataclass(eq=False, kw_only=True)
class Notice(Op):
    text: str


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
