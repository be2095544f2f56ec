"""jsonb sorts the keys of objects. A model reads them in order, so a step's record says what the order was."""

from collections.abc import Iterator
from typing import Any


def note(value: Any) -> dict[str, list[Any]]:
    """Return each distinct order, as places among the sorted keys, and which of them each object has."""
    orders: dict[tuple[int, ...], int] = {}
    objects = []
    for one in _objects(value):
        places = {key: place for place, key in enumerate(sorted(one))}
        objects.append(orders.setdefault(tuple(places[key] for key in one), len(orders)))
    return {"orders": list(map(list, orders)), "objects": objects}


def restore(value: Any, noted: dict[str, list[Any]]) -> None:
    """Put the keys back as they were, in place."""
    for one, order in zip(_objects(value), noted["objects"], strict=True):
        keys = sorted(one)
        for place in noted["orders"][order]:
            one[keys[place]] = one.pop(keys[place])


def _objects(value: Any) -> Iterator[dict[str, Any]]:
    """Those with several keys. Each is yielded before its values are looked at, so the caller may reorder it."""
    ahead = [value]
    while ahead:
        if isinstance(value := ahead.pop(), list):
            ahead.extend(value)
        elif isinstance(value, dict):
            if len(value) > 1:
                yield value
            ahead.extend(value.values())
