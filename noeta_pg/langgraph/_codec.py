"""A graph's values as JSON.

LangGraph's serializer decides what can be stored and what is revived. Its MessagePack is spelled out here as JSON, so
that secrets can be scrubbed from it, files left out of it, and its parts shared. A key that starts with $ is a tag.
"""

import base64
import math
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

import ormsgpack
from langgraph.checkpoint.serde.base import SerializerProtocol

from noeta_pg.langgraph._pool import Pool

#: The serializer's name for a format, and the data.
Typed = tuple[str, bytes]

_MANY_KEYS = 32
_LEAST_FILE = 200
# A longer text is stored in stretches of this length, so that one which grows costs only what is new in it.
_STRETCH = 2000


class _Object(NamedTuple):
    """An extension type, such as a message. Its data is MessagePack too."""

    code: int
    data: bytes


class Codec:
    def __init__(self, pool: Pool, scrub: Callable[[str], str] = str) -> None:
        self.pool = pool
        self._scrub = scrub
        # Most objects are in every checkpoint, and are converted once.
        self._references: dict[_Object, Any] = {}
        self._trees: dict[str, Any] = {}
        #: The parts that stand for files, by the text that the graph has for them.
        self._files: dict[str, Any] = {}

    def dump(self, serde: SerializerProtocol, value: Any) -> Any:
        return self.to_json(serde.dumps_typed(value))

    def load(self, serde: SerializerProtocol, data: Any) -> Any:
        return serde.loads_typed(self.from_json(data))

    def to_json(self, typed: Typed) -> Any:
        format, data = typed
        return [format, self._spell(_unpack(data) if format == "msgpack" else bytes(data))]

    def from_json(self, data: Any) -> Typed:
        format, tree = data[0], self._tree(data[1])
        return format, _pack(tree) if format == "msgpack" else tree

    def spell_file(self, id: str, data: bytes, prefix: str | None = "") -> str:
        """Return a file in base64 after a prefix, or with None as text. Where that occurs, the file's id is stored."""
        text = data.decode(errors="replace") if prefix is None else prefix + base64.b64encode(data).decode()
        if len(text) >= _LEAST_FILE:
            reference = self._files[text] = self.pool.add({"$file": [id, prefix]})
            self._trees[reference["$"]] = text
        return text

    async def fetch_files(self, read: Callable[[str], Awaitable[bytes]]) -> None:
        for part in self.pool:
            if isinstance(part, dict) and "$file" in part:
                id, prefix = part["$file"]
                self.spell_file(id, await read(id), prefix)

    def _spell(self, tree: Any) -> Any:
        match tree:
            case str():
                return self._files.get(tree) or self._spell_text(tree)
            case _Object(code, data):
                if tree not in self._references:
                    self._references[tree] = self.pool.add({"$object": [code, self._spell(_unpack(data))]})
                return self._references[tree]
            case list() | tuple():
                items = [self._spell(item) for item in tree]
                is_record = len(items) <= 4 and any(isinstance(item, str) for item in items)
                return self.pool.share(items) if is_record else self.pool.share_list(items)
            case dict() if len(tree) <= _MANY_KEYS and all(isinstance(key, str) and key[:1] != "$" for key in tree):
                return self.pool.share({key: self._spell(value) for key, value in tree.items()})
            case dict():
                return {"$pairs": self.pool.share_list([[self._spell(k), self._spell(v)] for k, v in tree.items()])}
            case bytes():
                return self.pool.share({"$bytes": base64.b64encode(tree).decode()})
            case float() if not math.isfinite(tree):
                return {"$float": repr(tree)}
        return tree

    def _spell_text(self, text: str) -> Any:
        if len(text) <= _STRETCH:
            return self.pool.share(text)
        text = self._scrub(text)  # A secret that was cut in two would not be found.
        stretches = [self.pool.add(text[start : start + _STRETCH]) for start in range(0, len(text), _STRETCH)]
        return self.pool.add({"$text": self.pool.share_list(stretches)})

    def _tree(self, data: Any) -> Any:
        if isinstance(data, list):
            return tuple(map(self._tree, data))  # It may be a key.
        if not isinstance(data, dict):
            return data
        match next(iter(data.items()), None):
            case "$", id:
                if id not in self._trees:
                    self._trees[id] = self._part(id)
                return self._trees[id]
            case "$list", tails:
                return self._tree(self.pool.items_of(tails))
            case "$pairs", pairs:
                return dict(self._tree(pairs))
            case "$text", stretches:
                return "".join(self._tree(stretches))
            case "$bytes", text:
                return base64.b64decode(text)
            case "$float", text:
                return float(text)
        return {key: self._tree(value) for key, value in data.items()}

    def _part(self, id: str) -> Any:
        match self.pool[id]:
            case {"$object": [code, content]}:
                found = _Object(code, _pack(self._tree(content)))
                self._references[found] = {"$": id}
                return ormsgpack.Ext(*found)
        return self._tree(self.pool[id])


def _unpack(data: bytes) -> Any:
    return ormsgpack.unpackb(data, ext_hook=_Object, option=ormsgpack.OPT_NON_STR_KEYS)


def _pack(tree: Any) -> bytes:
    return ormsgpack.packb(tree, option=ormsgpack.OPT_NON_STR_KEYS)
