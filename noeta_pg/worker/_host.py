"""What the claims of one worker share."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

from noeta_pg.worker._kernel import Kernel
from noeta_pg.worker._locked import LockedRows
from noeta_pg.worker._signals import Signals
from noeta_pg.worker._streamer import Streamer
from noeta_pg.worker._writer import Writer

if TYPE_CHECKING:
    from noeta_pg.worker._claim import Claim


class Observer(Protocol):
    """For noeta_pg.otel."""

    def claimed(self, claim: "Claim", kind: str) -> AbstractContextManager[None]: ...
    def transacting(self, claim: "Claim") -> AbstractContextManager[None]: ...
    def appended(self, claim: "Claim", events: list[dict[str, Any]], patch: dict[str, Any]) -> None: ...


@dataclass
class Host:
    kernel: Kernel
    writer: Writer
    patient_writer: Writer
    streamer: Streamer
    signals: Signals
    lease: float
    draining: bool = False
    observer: Observer | None = None
    #: For noeta_pg.testing, where the database's clock stands still and so cannot be worked out from ours.
    clock: Callable[[], datetime] | None = None
    #: Work that is cancelled with its claim, and whose clean-up a stopping worker waits for.
    background: set[asyncio.Task[None]] = field(default_factory=set)
    locked: LockedRows = field(init=False)

    def __post_init__(self) -> None:
        self.locked = LockedRows(self.kernel)

    @cached_property
    def loop(self) -> asyncio.AbstractEventLoop:
        """Asking asyncio each time would cost a system call."""
        return asyncio.get_running_loop()
