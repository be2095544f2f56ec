"""Matches the items that a task has taken with the calls that wait for them."""

import heapq
from collections import deque
from typing import Any

from noeta_pg.workflow._ops import Wait

#: What an item is, and its name: ("signal", "paid").
Key = tuple[str, str]

_FROM_SENDERS = ("signal", "message")


class Inbox:
    """The value of a signal is its name, seq and data. That of a message has None and its text."""

    __slots__ = ("_items", "_listening", "is_closed", "ripe")

    def __init__(self) -> None:
        self.is_closed = False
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

    def receive(self, item: dict[str, Any]) -> None:
        """Put in an External or a Say."""
        seq = item["seq"]
        if (name := item.get("name")) is None:
            self.put(("message", ""), seq, (None, seq, item["message"]))
        else:
            self.put(("signal", name), seq, (name, seq, item["data"]))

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
        return [seq for items in self._unread().values() for seq, _ in items]

    def spans(self) -> dict[str, list[int]]:
        """By name, the first and last of those."""
        return {name: [items[0][0], items[-1][0]] for (_, name), items in self._unread().items()}

    def carried_over(self) -> "Inbox":
        """Hand them to a new inbox, however many they are, at no cost."""
        inbox = Inbox()
        inbox._items = self._unread()
        return inbox

    def close(self) -> tuple[Any, ...]:
        """Take them out, and return their values, oldest first."""
        self.is_closed = True
        unread = self._unread().values()
        values = tuple(value for _, value in heapq.merge(*unread))
        for items in unread:
            items.clear()
        return values

    def _unread(self) -> dict[Key, deque[tuple[int, Any]]]:
        return {key: items for key, items in self._items.items() if items and key[0] in _FROM_SENDERS}
