"""Matches the items that a task has taken with the calls that wait for them."""

import heapq
from collections import deque
from typing import Any

from noeta_pg.workflow._ops import Wait

#: What an item is, and its name: ("signal", "paid").
Key = tuple[str, str]


class Inbox:
    __slots__ = ("_items", "_listening", "ripe")

    def __init__(self) -> None:
        self._items: dict[Key, deque[tuple[int, Any]]] = {}
        self._listening: dict[Key, deque[Wait]] = {}
        #: A heap of the keys that may have both an item and a listener, by that item's seq.
        self.ripe: list[tuple[int, Key]] = []

    def put(self, key: Key, seq: int, value: Any) -> None:
        if (items := self._items.get(key)) is None:
            items = self._items[key] = deque()
        items.append((seq, value))
        if self._listening.get(key):
            heapq.heappush(self.ripe, (items[0][0], key))

    def listen(self, key: Key, op: Wait) -> None:
        if (listening := self._listening.get(key)) is None:
            listening = self._listening[key] = deque()
        listening.append(op)
        if items := self._items.get(key):
            heapq.heappush(self.ripe, (items[0][0], key))

    def has(self, key: Key) -> bool:
        return bool(self._items.get(key))

    def next_match(self) -> tuple[Wait, Any] | None:
        """Take out the oldest item that a call waits for, and that call."""
        while self.ripe:
            seq, key = heapq.heappop(self.ripe)
            items, listening = self._items[key], self._listening[key]
            while listening and listening[0].future.done():
                listening.popleft()
            if items and listening and items[0][0] == seq:
                match = listening.popleft(), items.popleft()[1]
                if items and listening:
                    heapq.heappush(self.ripe, (items[0][0], key))
                return match
        return None

    def unread(self) -> list[int]:
        """The seqs of the signals and messages that no call has had."""
        if not any(self._items.values()):
            return []
        return [seq for (on, _), items in self._items.items() if on in ("signal", "message") for seq, _ in items]
