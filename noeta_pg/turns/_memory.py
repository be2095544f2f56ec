"""Values that last from turn to turn, logged as changes.

A value is kept as pieces of JSON text: a list's items, a dict's entries, or stretches of a string. A change lists the
new pieces, with `[start, stop]` in the place of each run of old ones.
"""

import json
from collections.abc import Callable, Iterator, MutableMapping
from typing import Any

from noeta_pg import _json
from noeta_pg.errors import InvalidArgument
from noeta_pg.turns._state import Json

_STRETCH = 1000


class Memory(MutableMapping[str, Any]):
    def __init__(self, logged: dict[str, Json], scrub: Callable[[Any], Any]) -> None:
        self._scrub = scrub
        #: As it is once the changes that were taken are logged, and as it is now.
        self._taken = dict(logged)
        self._values = dict(logged)
        self._changed: dict[str, None] = {}

    def __getitem__(self, name: str) -> Any:
        shape, pieces = self._values[name]["shape"], json.loads(f"[{','.join(self._values[name]['pieces'])}]")
        match shape:
            case "dict":
                return dict(pieces)
            case "text":
                return "".join(pieces)
        return pieces if shape == "list" else pieces[0]

    def __setitem__(self, name: str, value: Any) -> None:
        if not (isinstance(name, str) and name.isprintable()):
            raise InvalidArgument(f"a name in a turn's memory must be printable text, not {name!r}")
        value = json.loads(as_text(self._scrub(value), f"memory[{name!r}]"))
        pieces: list[Any]
        match value:
            case dict():
                shape, pieces = "dict", list(value.items())
            case list():
                shape, pieces = "list", value
            case str():
                shape, pieces = "text", [value[start : start + _STRETCH] for start in range(0, len(value), _STRETCH)]
            case _:
                shape, pieces = "value", [value]
        self._values[name] = {"shape": shape, "pieces": list(map(_encode, pieces))}
        self._changed[name] = None

    def __delitem__(self, name: str) -> None:
        del self._values[name]
        self._changed[name] = None

    def __contains__(self, name: object) -> bool:
        return name in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def take_changes(self) -> Json:
        """Return what must be logged now, by name. None deletes."""
        changes: Json = {}
        for name in self._changed:
            old, new = self._taken.pop(name, None), self._values.get(name)
            if new != old:
                changes[name] = new and {**new, "pieces": _as_change(old["pieces"] if old else [], new["pieces"])}
            if new:
                self._taken[name] = new
        self._changed = {}
        return changes


def apply(memory: dict[str, Json], changes: Json) -> None:
    for name, change in changes.items():
        old = memory.pop(name, {"pieces": []})["pieces"]
        if change:
            runs = ([piece] if isinstance(piece, str) else old[piece[0] : piece[1]] for piece in change["pieces"])
            memory[name] = {**change, "pieces": [piece for run in runs for piece in run]}


_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


def as_text(value: Any, what: str) -> str:
    """As text, JSON keeps its NULs and the order of its keys, which jsonb would not."""
    try:
        return _encode(value)
    except (TypeError, ValueError, RecursionError):
        return _json.dumps(value, what)  # For its error, which names the cause.


def _as_change(old: list[str], new: list[str]) -> list[Any]:
    places = {piece: place for place, piece in reversed(list(enumerate(old)))}
    change: list[Any] = []
    for piece in new:
        run = change[-1] if change and isinstance(change[-1], list) else None
        if run and old[run[1] : run[1] + 1] == [piece]:
            run[1] += 1
        else:
            change.append([places[piece], places[piece] + 1] if piece in places else piece)
    return change
