"""What a hook or a tool has asked for, which is committed in one append."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from noeta_pg._handler import Event
from noeta_pg.agent._state import Json
from noeta_pg.worker import KeptClaim


@dataclass
class Changes:
    events: list[Event] = field(default_factory=list)
    children: list[Json] = field(default_factory=list)
    deliver: list[Json] = field(default_factory=list)
    timers: list[Json] = field(default_factory=list)
    labels: Json = field(default_factory=dict)
    #: The work that it has started in this process.
    kept: list[KeptClaim] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.events or self.patch())

    def extend(self, other: "Changes") -> None:
        self.events += other.events
        self.children += other.children
        self.deliver += other.deliver
        self.timers += other.timers
        self.labels |= other.labels
        self.kept += other.kept

    def patch(self) -> Json:
        asked = {"children": self.children, "deliver": self.deliver, "timers": self.timers, "labels": self.labels}
        return {key: value for key, value in asked.items() if value}

    def abandon(self) -> None:
        """Stop the work, since the log will never know of it."""
        for kept in self.kept:
            kept._lose()


async def attempt(function: Callable[..., Awaitable[Any]], *args: Any) -> tuple[Any, BaseException | None]:
    """Run users' code, and return its result or what it raised. Only the worker's own interruption gets through."""
    try:
        return await function(*args), None
    except BaseException as error:  # Even SystemExit, or a CancelledError of its own.
        for ctx in args:
            if isinstance(changes := getattr(ctx, "_changes", None), Changes):
                changes.abandon()
        task = asyncio.current_task()
        if isinstance(error, GeneratorExit) or (task and task.cancelling()):
            raise asyncio.CancelledError from error
        return None, error
