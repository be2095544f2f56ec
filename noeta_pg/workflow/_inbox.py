"""Matches the items that a task has taken with the calls that wait for them."""

import heapq
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from noeta_pg.workflow._ops import Wait

#: What an item is, and its name: ("signal", "paid").
Key = tuple[str, str]

_FROM_SENDERS = ("signal", "message")

# In seqs. A wake reads of a backlog about as much as the function uses.
_FIRST_PAGE = 64
_LARGEST_PAGE = 8192

Spans = dict[str, list[int]]
Read = Callable[[Spans], Awaitable[list[dict[str, Any]]]]


class _Backlog(NamedTuple):
    """Stands for items that a restart carried over, and that are still in the database. None is older than its seq."""

    last: int
    page: int
    read: Read


class Inbox:
    """The value of a signal is its name, seq and data. That of a message has None, its seq and its item."""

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
        self.put(_key(item.get("name")), item["seq"], _value(item))

    def carry(self, spans: Spans, read: Read) -> None:
        for name, (first, last) in spans.items():
            self.put(_key(name), first, _Backlog(last, _FIRST_PAGE, read))

    async def read_on(self) -> None:
        """Read more of the backlog at which `next_match` has stopped."""
        _, key = heapq.heappop(self.ripe)
        await self._read(key, 0)

    async def read_all(self) -> None:
        for key, items in self._items.items():
            for place in [place for place, (_, value) in enumerate(items) if type(value) is _Backlog]:
                await self._read(key, place, is_whole=True)

    def listen(self, key: Key, op: Wait) -> None:
        if (listening := self._listening.get(key)) is None:
            listening = self._listening[key] = deque()
        listening.append(op)
        if items := self._items.get(key):
            heapq.heappush(self.ripe, (items[0][0], key))

    def stop_listening(self) -> None:
        """Give no signal or message to the calls that are waiting now."""
        for (sort, _), listening in self._listening.items():
            if sort in _FROM_SENDERS:
                listening.clear()

    def has(self, key: Key) -> bool:
        return bool(self._items.get(key))

    def next_match(self) -> tuple[Wait, Any] | None:
        """Take out the oldest item that a call waits for, and that call. If it has yet to be read, stay `ripe`."""
        while self.ripe:
            seq, key = heapq.heappop(self.ripe)
            items, listening = self._items[key], self._listening[key]
            while listening and listening[0].future.done():
                listening.popleft()
            if items and listening and items[0][0] == seq:
                if type(items[0][1]) is _Backlog:
                    heapq.heappush(self.ripe, (seq, key))
                    return None
                match = listening.popleft(), items.popleft()[1]
                if items and listening:
                    heapq.heappush(self.ripe, (items[0][0], key))
                return match
        return None

    def unread(self) -> list[int]:
        """The seqs of the signals and messages that no call has had. This and `close` need `read_all` first."""
        if not any(self._items.values()):
            return []
        return [seq for items in self._unread().values() for seq, _ in items]

    def spans(self) -> Spans:
        """By name, the seqs between which those are."""
        return {name: [items[0][0], _last(*items[-1])] for (_, name), items in self._unread().items()}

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

    async def _read(self, key: Key, place: int, is_whole: bool = False) -> None:
        items = self._items[key]
        first, backlog = items[place]
        last = backlog.last if is_whole else min(backlog.last, first + backlog.page - 1)
        page = [(item["seq"], _value(item)) for item in await backlog.read({key[1]: [first, last]})]
        if last < backlog.last:
            page.append((last + 1, backlog._replace(page=min(backlog.page * 2, _LARGEST_PAGE))))
        items.rotate(-place)
        items.popleft()
        items.extendleft(reversed(page))
        items.rotate(place)
        if items and self._listening.get(key):
            heapq.heappush(self.ripe, (items[0][0], key))

    def _unread(self) -> dict[Key, deque[tuple[int, Any]]]:
        return {key: items for key, items in self._items.items() if items and key[0] in _FROM_SENDERS}


def _key(name: str | None) -> Key:
    return ("signal", name) if name else ("message", "")


def _value(item: dict[str, Any]) -> tuple[str | None, int, Any]:
    name = item.get("name")
    return name, item["seq"], item if name is None else item["data"]


def _last(seq: int, value: Any) -> int:
    return value.last if type(value) is _Backlog else seq
