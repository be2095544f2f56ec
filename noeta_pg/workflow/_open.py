"""The operations that a function is blocked on, indexed so that no turn of the driver has to look at them all."""

import bisect
import math
from collections.abc import Container
from datetime import datetime

from noeta_pg.workflow._ops import Op, Step, Wait


class OpenOps:
    __slots__ = ("all", "arms", "compensations", "deadlines", "given_up", "requests", "running", "startable")

    def __init__(self) -> None:
        self.all: dict[int, Op] = {}
        #: Steps that are neither running nor waiting to be retried.
        self.startable: dict[int, Step] = {}
        #: Waits for anything but time, and those of them that are for a person.
        self.arms: dict[int, Wait] = {}
        self.requests: dict[int, Wait] = {}
        #: Each `until` with its operation's number, in order.
        self.deadlines: list[tuple[datetime, int]] = []
        self.compensations = 0
        #: The numbers of the steps at which this process has an attempt.
        self.running: Container[int] = ()
        #: The numbers of steps that the function has stopped waiting for, while they run.
        self.given_up: list[int] = []

    def add(self, op: Op) -> None:
        self.all[op.number] = op
        self.compensations += op.compensates
        if isinstance(op, Step):
            if op.number not in self.running:
                self.startable[op.number] = op
        elif isinstance(op, Wait) and op.on != "timer":
            self.arms[op.number] = op
            if op.detail:
                self.requests[op.number] = op

    def close(self, op: Op) -> None:
        if self.all.pop(op.number, None) is None:
            return
        self.compensations -= op.compensates
        if op.until:
            del self.deadlines[bisect.bisect_left(self.deadlines, (op.until, op.number))]
        if isinstance(op, Step):
            self.startable.pop(op.number, None)
            if op.number in self.running:
                self.given_up.append(op.number)
        elif self.arms.pop(op.number, None):
            self.requests.pop(op.number, None)

    def schedule(self, op: Op, until: datetime | None) -> None:
        """Set when a wait times out, or a step's next attempt is due."""
        if op.number in self.all:
            if op.until:
                del self.deadlines[bisect.bisect_left(self.deadlines, (op.until, op.number))]
            if until:
                bisect.insort(self.deadlines, (until, op.number))
                self.startable.pop(op.number, None)
            elif isinstance(op, Step) and op.number not in self.running:
                self.startable[op.number] = op
        op.until = until

    def due(self, moment: datetime) -> list[Op]:
        return [self.all[number] for _, number in self.deadlines[: self._passed(moment)]]

    def next_deadline(self, now: datetime) -> datetime | None:
        """The kernel fires only one. So of those that have passed this is the last, or each would cost a replay."""
        return self.deadlines[max(self._passed(now) - 1, 0)][0] if self.deadlines else None

    def _passed(self, moment: datetime) -> int:
        return bisect.bisect(self.deadlines, (moment, math.inf))
