"""Turns a workflow's values into JSON data and back, by their types if it is typed."""

import functools
from collections.abc import Awaitable, Callable
from typing import Any

from noeta_pg import _json, _types
from noeta_pg._types import Shape
from noeta_pg.errors import InvalidArgument
from noeta_pg.workflow._remarks import mark
from noeta_pg.workflow._replay import Replay
from noeta_pg.workflow._stored import Stored


class Values:
    __slots__ = ("_replay", "is_typed", "stored")

    def __init__(self, replay: Replay, stored: Stored, is_typed: bool) -> None:
        self._replay = replay
        self.stored = stored
        self.is_typed = is_typed

    def dump(self, value: Any, what: str, shape: Shape | None = None) -> Any:
        if shape:
            return shape.dump(value, what)
        return _json.stored(_types.plain(value, what) if self.is_typed else value, what)

    def input_for(self, kind: Any, input: Any, what: str) -> Any:
        """A workflow whose input has a default may be given none."""
        shape = getattr(kind, "_input_shape", None)
        return None if shape and input is None and not kind._needs_input else self.dump(input, what, shape)

    async def result(self, shape: Shape, data: Any, what: str) -> Any:
        """A step's or a child's. It fitted when it was logged, so if it does not now, the code has changed."""
        try:
            return await self._load(shape, data, what, None)
        except InvalidArgument as misfit:
            await self._replay.does_not_fit(str(misfit))

    async def input(self, shape: Shape, data: Any) -> Any:
        return await self._load(shape, data, "the input", functools.partial(self.stored.input_text, self._replay.began))

    async def signal(self, shape: Shape, name: str, seq: int, data: Any) -> Any:
        return await self._load(shape, data, f'signal "{name}"', functools.partial(self.stored.signal_text, seq))

    async def _load(
        self, shape: Shape, data: Any, what: str, read_text: Callable[[], Awaitable[str | None]] | None
    ) -> Any:
        text = None
        if read_text and shape.has_decimal and _has_float(data):
            text = await self._replay.loop.run_in_executor(None, read_text)
        value = shape.load(data, what) if text is None else shape.load_text(text, what)
        if shape.is_settled(data, what):
            return value
        # A default was drawn, such as an id or a time.
        return shape.load(mark(self._replay, what, lambda: shape.dump(value, what)), what)


def _has_float(data: Any) -> bool:
    members = data.values() if isinstance(data, dict) else data if isinstance(data, list) else ()
    return isinstance(data, float) or any(map(_has_float, members))
