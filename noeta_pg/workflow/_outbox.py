"""What a function has said that is no operation, and goes out with the next append."""

from typing import Any

from noeta_pg._handler import Event
from noeta_pg.workflow import _entries
from noeta_pg.workflow._entries import Unsent

# Of the conversation's entries in one append. One that is larger goes alone.
_MAX_ENTRIES = 1000
_MAX_BYTES = 2_000_000


class Outbox:
    """A mark is a value that must be the same on every replay. It has no number of its own, so code can add and remove
    marks freely. It is known by the number of the operation that comes next.
    """

    def __init__(self) -> None:
        self.marks: list[dict[str, Any]] = []
        #: Each with the number of the next operation.
        self.labels: list[tuple[int, dict[str, Any]]] = []
        self.published: dict[str, Any] = {}
        self.entries: list[Unsent] = []

    def __bool__(self) -> bool:
        return bool(self.marks or self.labels or self.published or self.entries)

    def has_only_messages_read(self) -> bool:
        """Workers of 0.1.0 pass over those, and they are not worth an append of their own."""
        return not (self.marks or self.labels or self.published or any(each.digest for each in self.entries))

    def held_back(self, through: int | None = None) -> int | None:
        """The first operation that cannot be logged with `contents`, since entries in front of it are left out."""
        count = self._due(through)
        return self.entries[count].before if count < len(self.entries) else None

    def contents(self, through: int | None = None) -> tuple[list[Event], dict[str, Any]]:
        """The events and the patch: for all of it, or for what must be logged by the time that this operation is."""
        events = [Event("Marked", mark) for mark in self.marks]
        if count := self._due(through):
            events += _entries.events(self.entries[:count], through is not None or count < len(self.entries))
        labels = [each for before, each in self.labels if through is None or before <= through]
        patch = {"labels": {key: value for each in labels for key, value in each.items()}} if labels else {}
        return events, patch | ({"publish": self.published} if self.published and through is None else {})

    def sent(self, through: int | None = None) -> None:
        self.marks = []
        del self.entries[: self._due(through)]
        self.labels = [(before, each) for before, each in self.labels if through is not None and before > through]
        if through is None:
            self.published = {}

    def _due(self, through: int | None) -> int:
        """How many entries the next append carries."""
        size = 0
        for count, entry in enumerate(self.entries):
            size += entry.size
            if count == _MAX_ENTRIES or (count and size > _MAX_BYTES):
                return count
            if through is not None and entry.before > through:
                return count
        return len(self.entries)
