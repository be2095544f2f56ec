"""An operation is one call of a workflow function on its context. Its number is its identity in the log."""

import asyncio
import contextvars
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from noeta_pg import _json
from noeta_pg._retry import Retry
from noeta_pg._types import Shape
from noeta_pg.errors import InvalidArgument


class Op:
    """What most operations leave alone is a default of the class, which costs nothing to set up."""

    #: These two are logged, and must be the same on every replay.
    on: str
    name: str
    number: int
    future: asyncio.Future[Any]
    #: Another name by which the log may know it.
    alias: str | None = None
    #: What stands for its number in keys and ids: see _places.
    place: str | None = None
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
    #: It was made while an exception was handled.
    is_in_handler: bool = False
    #: The kernel would not carry it out.
    is_refused: bool = False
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
    retry: Retry | None
    #: For one attempt, in seconds.
    timeout: float | None
    shape: Shape | None
    context: contextvars.Context
    digest: str | None
    objects: tuple[Any, ...]
    attempt = 1
    #: The log has this attempt's start, and no outcome yet.
    started = False
    #: The log has its result, which may have come after the function stopped waiting for it.
    has_result = False


@dataclass(eq=False)
class Wait(Op):
    """`on` is what the kernel waits on: "signal", "message", "approval", "question", "children" or "timer"."""

    on: str
    name: str
    timeout: timedelta | datetime | None
    detail: dict[str, Any] | None
    children: dict[str, None]  # Those that have not ended, in order.
    #: The names of the signals, any one of which meets it.
    signals: Sequence[str] = ()
    #: It is a timer of the loop's, and no sleep.
    is_timeout: bool = False

    @property
    def request_id(self) -> str:
        return f"{self.on}-{self.place or self.number}"


class Outgoing(Op):
    """It reaches another task, in the append that announces it. The kernel may refuse that."""


@dataclass(eq=False)
class Send(Outgoing):
    """`on` is "send" or "cancel"."""

    on: str
    name: str
    delivery: dict[str, Any]
    digest: str | None
    size: int


@dataclass(eq=False)
class Spawn(Outgoing):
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


@dataclass(eq=False)
class Reply(Op):
    on = "reply"
    name: str
    #: The inbox seq of the call.
    to: int
    value: Any
    size: int


class Close(Op):
    on = "close_inbox"
    name = ""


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


def checked_text(what: str, value: object) -> str:
    if not isinstance(value, str) or not value:
        raise InvalidArgument(f"{what} must be a non-empty string, not {value!r}")
    return _json.clean(str.__str__(value))
