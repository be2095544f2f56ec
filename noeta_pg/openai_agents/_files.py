"""Keeps the bytes of files out of the log. In what is recorded, a reference stands where the SDK has base64."""

import asyncio
import base64
import json
import re
from collections.abc import Coroutine
from typing import Any

from noeta_pg import Attachment
from noeta_pg.turns import Turn

Json = dict[str, Any]

_REFERENCE = "noeta-attachment:"
_DATA_URL = re.compile(r"data:([^\s/;,]+/[^\s;,]+)[^,]*;base64,")
#: The field that has the bytes, by the type of a part or an item.
_FIELDS = {"input_image": "image_url", "input_file": "file_data", "image_generation_call": "result"}


def part_for(reference: Json) -> Json:
    stored = _REFERENCE + json.dumps(reference)
    if reference["media_type"].startswith("image/"):
        return {"type": "input_image", "image_url": stored, "detail": "auto"}
    return {"type": "input_file", "file_data": stored, "filename": reference["name"] or "file"}


def reference_in(part: Json) -> Json | None:
    stored = part.get(_FIELDS.get(part.get("type", ""), ""))
    is_reference = isinstance(stored, str) and stored.startswith(_REFERENCE)
    return json.loads(str(stored).removeprefix(_REFERENCE)) if is_reference else None


class Files:
    """Its methods take an item, a part of one, or a list of either, and leave what they are given as it is."""

    def __init__(self, turn: Turn) -> None:
        self._turn = turn
        self._loop = asyncio.get_running_loop()
        self._read: dict[str, bytes] = {}

    async def stored(self, value: Any) -> Any:
        """Return it with references in the place of files."""
        if isinstance(value, list):
            return [await self.stored(each) for each in value]
        if not isinstance(value, dict):
            return value
        if file := _file_in(value):
            reference = await self._on_worker(self._turn.attach(file))
            return {**value, _FIELDS[value["type"]]: _REFERENCE + json.dumps(reference)}
        return {**value, **{key: await self.stored(value[key]) for key in ("content", "output") if key in value}}

    async def loaded(self, value: Any, *, inline_text: bool = False) -> Any:
        """Return it with files in the place of references. Not every API takes text as a file: see `inline_text`."""
        if isinstance(value, list):
            return [await self.loaded(each, inline_text=inline_text) for each in value]
        if not isinstance(value, dict):
            return value
        if not (reference := reference_in(value)):
            inner = [key for key in ("content", "output") if isinstance(value.get(key), list)]
            return {**value, **{key: await self.loaded(value[key], inline_text=inline_text) for key in inner}}
        if reference["id"] not in self._read:
            self._read[reference["id"]] = await self._on_worker(self._turn.attachment(reference["id"]))
        data, media_type = self._read[reference["id"]], reference["media_type"]
        if inline_text and (media_type.startswith("text/") or media_type == "application/json"):
            text = f"[file {reference['name'] or ''}, {media_type}]\n{data.decode(errors='replace')}"
            return {"type": "input_text", "text": text}
        prefix = "" if value["type"] == "image_generation_call" else f"data:{media_type};base64,"
        return {**value, _FIELDS[value["type"]]: prefix + base64.b64encode(data).decode()}

    async def _on_worker(self, call: Coroutine[Any, Any, Any]) -> Any:
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(call, self._loop))


def _file_in(part: Json) -> Attachment | None:
    text = part.get(_FIELDS.get(part.get("type", ""), ""))
    if not (isinstance(text, str) and text):
        return None
    if url := _DATA_URL.match(text):
        media_type, encoded = url[1], text[url.end() :]
    elif part["type"] == "image_generation_call":
        media_type, encoded = f"image/{part.get('output_format') or 'png'}", text
    else:
        return None
    try:
        data = base64.b64decode(encoded, validate=True)
    except ValueError:
        return None
    return Attachment(data, media_type, part.get("filename")) if data else None
