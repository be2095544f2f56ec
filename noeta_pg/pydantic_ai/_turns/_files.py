"""Pydantic AI writes a file into its JSON as base64. The log gets a reference to an attachment in its place."""

import base64
import contextlib
import hashlib
from collections.abc import Iterator, Sequence
from typing import Any

from pydantic_ai import ModelMessage, ModelMessagesTypeAdapter

from noeta_pg import Attachment, InvalidArgument, LimitExceeded
from noeta_pg.pydantic_ai._engine import Json
from noeta_pg.turns import Turn

_STORED = "noeta_pg.attachment"


class Files:
    """Reads or stores each file once in a run."""

    def __init__(self, turn: Turn) -> None:
        self._turn = turn
        self._known: dict[str, bytes] = {}

    async def read(self, id: str) -> bytes:
        if id not in self._known:
            self._known[id] = await self._turn.attachment(id)
        return self._known[id]

    async def attach(self, data: bytes, media_type: str) -> Json | None:
        """Return its reference, unless the kernel takes no such file."""
        id = hashlib.sha256(data).hexdigest()
        with contextlib.suppress(InvalidArgument, LimitExceeded):
            if id not in self._known:
                await self._turn.attach(Attachment(data, media_type))
                self._known[id] = data
            return {"id": id, "media_type": media_type, "name": None, "size": len(data)}
        return None

    async def take_out(self, value: Any) -> Any:
        """Change the value in place, and return it."""
        for file in _files_in(value):
            if (data := _decoded(file["data"])) and (reference := await self.attach(data, file["media_type"])):
                file["data"] = {_STORED: reference["id"]}
        return value

    async def put_back(self, value: Any) -> Any:
        """Change the value in place, and return it."""
        for file in _files_in(value):
            if isinstance(file["data"], dict) and file["data"].keys() == {_STORED}:
                file["data"] = base64.urlsafe_b64encode(await self.read(file["data"][_STORED])).decode()
        return value

    async def dump(self, messages: Sequence[ModelMessage]) -> list[Json]:
        data: list[Json] = ModelMessagesTypeAdapter.dump_python(list(messages), mode="json", fallback=repr)
        await self.take_out(data)
        return data

    async def load(self, data: list[Json]) -> list[ModelMessage]:
        return ModelMessagesTypeAdapter.validate_python(await self.put_back(data))


def _files_in(value: Any) -> Iterator[Json]:
    ahead = [value]
    while ahead:
        if isinstance(value := ahead.pop(), list):
            ahead.extend(value)
        elif isinstance(value, dict):
            if value.get("kind") == "binary" and value.keys() >= {"data", "media_type"}:
                yield value
            else:
                ahead.extend(value.values())


def _decoded(text: Any) -> bytes | None:
    """Only if the way back gives the same text: a user's own object may look like a file."""
    with contextlib.suppress(ValueError, TypeError):
        if base64.urlsafe_b64encode(data := base64.urlsafe_b64decode(text)).decode() == text:
            return data
    return None
