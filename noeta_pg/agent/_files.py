"""Files on their way from a tool's result into the database, and from there to the model."""

import dataclasses
from typing import Any

from pydantic import BaseModel
from pydantic_ai.messages import BinaryContent, ToolReturn

from noeta_pg._attachment import Attachment
from noeta_pg.agent._state import Json
from noeta_pg.worker import Claim

_DEEPEST = 20


def label(name: str | None, media_type: str) -> str:
    """How a text refers to a file."""
    return f"[file {name}, {media_type}]" if name else f"[file, {media_type}]"


def taken_out(value: Any) -> tuple[Any, list[Attachment]]:
    """Return a tool's result with a label in the place of each file, and those files."""
    files: list[Attachment] = []
    seen: set[int] = set()

    def without(value: Any, depth: int) -> Any:
        if isinstance(value, BinaryContent):
            value = Attachment(value.data, value.media_type)
        if isinstance(value, Attachment):
            files.append(value)
            return label(value.name, value.media_type)
        if depth > _DEEPEST or id(value) in seen or (members := _members(value)) is None:
            return value
        before = len(files)
        seen.add(id(value))
        changed = {key: without(member, depth + 1) for key, member in members.items()}
        if len(files) == before:
            return value
        seen.remove(id(value))
        return list(changed.values()) if isinstance(value, list | tuple) else changed

    if isinstance(value, ToolReturn):
        value = value.return_value if value.content is None else [value.return_value, value.content]
    value = without(value, 0)
    if files and isinstance(value, list) and all(isinstance(text, str) for text in value):
        value = "\n".join(value)
    return value, files


def _members(value: Any) -> dict[Any, Any] | None:
    if isinstance(value, dict):
        return value
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    if isinstance(value, BaseModel):
        fields = type(value).model_fields
        return {name: getattr(value, name, None) for name, field in fields.items() if not field.exclude}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return None


class Files:
    """The bytes that a turn's model calls need, each read once."""

    def __init__(self, claim: Claim) -> None:
        self._claim = claim
        self._read: dict[str, bytes] = {}

    async def of(self, messages: list[Json]) -> dict[str, bytes]:
        for message in messages:
            for file in message.get("attachments", ()):
                if file["id"] not in self._read:
                    self._read[file["id"]] = await self._claim._attachment(file["id"])
        return self._read

    def forget(self) -> None:
        self._read = {}
