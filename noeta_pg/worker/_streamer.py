"""Sends the live text of all a worker's tasks, a batch at a time."""

import asyncio
from dataclasses import dataclass, field
from typing import Any

import psycopg

from noeta_pg import _json
from noeta_pg.errors import KernelError
from noeta_pg.worker._kernel import Kernel

# A first token goes out at once. Those behind it gather for this long.
_PAUSE_SECONDS = 0.05
_MAX_CHUNK = 1_000_000

#: A task's id, an epoch and an activity's id.
Key = tuple[str, int, str]


@dataclass
class _Text:
    unsent: list[str] = field(default_factory=list)
    chunks: int = 0
    done: bool = False


class Streamer:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._texts: dict[Key, _Text] = {}
        self._changed: dict[Key, None] = {}
        self._wake = asyncio.Event()

    def add(self, key: Key, text: str) -> None:
        self._texts.setdefault(key, _Text()).unsent.append(text)
        self._changed[key] = None
        self._wake.set()

    def end(self, key: Key) -> None:
        if key in self._texts:
            self._texts[key].done = True
            self._changed[key] = None
            self._wake.set()

    async def run(self) -> None:
        while True:
            await self._wake.wait()
            self._wake.clear()
            changed, self._changed = self._changed, {}
            if chunks := [chunk for key in changed if (chunk := self._next_chunk(key))]:
                await self._send(_json.dumps(chunks))
                await asyncio.sleep(_PAUSE_SECONDS)

    def _next_chunk(self, key: Key) -> dict[str, Any] | None:
        text = self._texts[key]
        chunk: dict[str, Any] = dict(zip(("task_id", "epoch", "activity"), key, strict=True))
        if text.done:
            del self._texts[key]
            return chunk | {"done": True} if text.chunks else None

        unsent = "".join(text.unsent)
        sending = unsent[:_MAX_CHUNK]
        if "\ud800" <= sending[-1:] <= "\udbff":  # Half of an emoji waits for the other half.
            sending = sending[:-1]
        text.unsent = [unsent[len(sending) :]]
        if not sending:
            return None
        text.chunks += 1
        return chunk | {"n": text.chunks, "text": sending}

    async def _send(self, chunks: str) -> None:
        """Chunks are numbered, so sending them again is harmless, and none is sent before the one in front."""
        while True:
            try:
                return await self._kernel.stream(chunks)
            except KernelError:
                return None
            except psycopg.Error:
                await asyncio.sleep(0.25)
