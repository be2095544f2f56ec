"""What a function has said that is no operation, and goes out with the next append."""

from typing import Any

from noeta_pg._handler import Event


class Outbox:
    """A mark is a value that must be the same on every replay. It has no number of its own, so code can add and remove
    marks freely. It is known by the number of the operation that comes next.
    """

    def __init__(self) -> None:
        self.marks: list[dict[str, Any]] = []
        #: Each with the number of the next operation.
        self.labels: list[tuple[int, dict[str, Any]]] = []
        self.published: dict[str, Any] = {}

    def __bool__(self) -> bool:
        return bool(self.marks or self.labels or self.published)

    def contents(self, through: int | None = None) -> tuple[list[Event], dict[str, Any]]:
        """The events and the patch: for all of it, or for what must be logged by the time that this operation is."""
        events = [Event("Marked", mark) for mark in self.marks]
        labels = [each for before, each in self.labels if through is None or before <= through]
        patch = {"labels": {key: value for each in labels for key, value in each.items()}} if labels else {}
        return events, patch | ({"publish": self.published} if self.published and through is None else {})

    def sent(self, through: int | None = None) -> None:
        self.marks = []
        self.labels = [(before, each) for before, each in self.labels if through is not None and before > through]
        if through is None:
            self.published = {}
