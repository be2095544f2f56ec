"""What a replay must know of its journal before it gets there."""

from collections import deque
from typing import Any

from noeta_pg.workflow._journal import Entry

# The function had run up to one of these when it was logged.
_REACHED = frozenset(("StepStarted", "WaitStarted", "ChildSpawned", "Sent", "Replied", "Marked", "Waited"))


class Past:
    #: The highest number of an operation in the log.
    last_op = -1
    #: The index of the last entry before which all of the function's code is known to have run.
    reached = 0
    has_gone_back = False

    def __init__(self, journal: list[Entry]) -> None:
        #: The numbers of the notices.
        self.notices: set[int] = set()
        self._marks: dict[tuple[str, int], deque[Any]] = {}
        marks = []
        for index, (kind, data) in enumerate(journal):
            if kind in _REACHED:
                self.reached = index
            if type(data) is not dict:
                continue
            if (number := data.get("op")) is not None:
                if number > self.last_op:
                    self.last_op = number
                if kind == "core/notice":
                    self.notices.add(number)
                elif data["on"] == "transaction":
                    self.reached = index
            elif kind == "Marked":
                marks.append(data)
            elif kind in ("TaskRestarted", "TaskRetried", "TaskForked"):
                self.has_gone_back = True
        for mark in marks:
            self._marks.setdefault((mark["what"], self.after_notices(mark["before"])), deque()).append(mark["value"])

    def after_notices(self, number: int) -> int:
        """The first number from here on that no notice has. Code may add and remove notices, so places ignore them."""
        while number in self.notices:
            number += 1
        return number

    def marks(self, what: str, before: int) -> deque[Any] | None:
        """The values that were logged at this place, and that the function has yet to ask for."""
        return self._marks.get((what, self.after_notices(before)))
