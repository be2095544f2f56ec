"""JSON values that share their parts in a turn's memory.

LangGraph copies a conversation into each checkpoint, each subgraph and many a node's result. Here a part is stored
once, under its hash, so a copy costs one reference, and a longer list costs only what is new in it.
"""

import hashlib
import json
from collections.abc import Iterable, Iterator, MutableMapping
from typing import Any

_PREFIX = "part "
_SMALL = 160
# A list is cut after one item in so many. The items choose, so that an edit moves no cut but its own.
_STRETCH = 16

_encode = json.JSONEncoder(separators=(",", ":")).encode


def digest(value: Any) -> str:
    return hashlib.blake2b(_encode(value).encode(), digest_size=12).hexdigest()


class Pool:
    """Only `save` and `sweep` change the memory, so the rest can be called in a node's thread."""

    def __init__(self, memory: MutableMapping[str, Any]) -> None:
        self._memory = memory
        self._parts = {key.removeprefix(_PREFIX): memory[key] for key in memory if key.startswith(_PREFIX)}

    def __iter__(self) -> Iterator[Any]:
        return iter(list(self._parts.values()))

    def __getitem__(self, id: str) -> Any:
        return self._parts[id]

    def add(self, part: Any) -> dict[str, str]:
        self._parts.setdefault(id := digest(part), part)
        return {"$": id}

    def share(self, part: Any) -> Any:
        """Return a reference to it, unless that would save little."""
        return self.add(part) if len(_encode(part)) > _SMALL else part

    def share_list(self, items: list[Any]) -> Any:
        """Whole stretches are parts, and make up the next level. What follows a level's last cut is a linked list."""
        if len(_encode(items)) <= _SMALL:
            return items
        tails = []
        while items:
            cuts = [place for place, item in enumerate(items, 1) if int(digest(item), 16) % _STRETCH == 0]
            tail = None
            for item in items[cuts[-1] if cuts else 0 :]:
                tail = self.add([tail, item])
            tails.append(tail)
            items = [self.add(items[start:stop]) for start, stop in zip([0, *cuts], cuts, strict=False)]
        return {"$list": tails}

    def items_of(self, tails: list[Any]) -> list[Any]:
        items: list[Any] = []
        for tail in reversed(tails):
            rest = []
            while tail:
                tail, item = self[tail["$"]]
                rest.append(item)
            items = [item for stretch in items for item in self[stretch["$"]]] + rest[::-1]
        return items

    def save(self, value: Any) -> None:
        """Put the parts that a value needs in memory, and from here on read them as that has them: with no secrets."""
        pending = [value]
        while pending:
            for id in _references(pending.pop()):
                if _PREFIX + id not in self._memory:
                    self._memory[_PREFIX + id] = self[id]
                    self._parts[id] = self._memory[_PREFIX + id]
                    pending.append(self[id])

    def sweep(self, values: Iterable[Any]) -> None:
        """Forget the parts that none of the values needs."""
        pending, needed = list(values), set()
        while pending:
            for id in _references(pending.pop()):
                if id not in needed:
                    needed.add(id)
                    pending.append(self[id])
        for id in [id for id in list(self._parts) if id not in needed]:
            self._memory.pop(_PREFIX + id, None)


def _references(value: Any) -> Iterator[str]:
    if isinstance(value, dict) and "$" in value:
        yield value["$"]
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            if isinstance(item, dict | list):
                yield from _references(item)
