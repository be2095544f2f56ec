"""Sends the live text of all a worker's tasks, a batch at a time."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import psycopg

from noeta_pg import _json
from noeta_pg.errors import KernelError
from noeta_pg.worker._kernel import Kernel
from noeta_pg.worker._signals import log

# A first token goes out at once. Those behind it gather for this long.
_PAUSE_SECONDS = 0.05
_MAX_CHUNK = 1_000_000

#: A task's id, an epoch and an activity's id.
Key = tuple[str, int, str]


@dataclass
class _Text:
    #: Runs of pieces, in order, each with whether it is thinking.
    unsent: list[tuple[bool, list[str]]] = field(default_factory=list)
    chunks: int = 0


class Streamer:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._texts: dict[Key, _Text] = {}
        self._changed: set[Key] = set()
        self._ended: list[Key] = []
        self._wake = asyncio.Event()

    def add(self, key: Key, text: str, thinking: bool) -> None:
        if not (isinstance(key[2], str) and isinstance(text, str)):  # Found later, it would stop every task's text.
            raise TypeError("stream takes an activity's id and a text, both strings")
        unsent = self._texts.setdefault(key, _Text()).unsent
        if unsent and unsent[-1][0] == thinking:
            unsent[-1][1].append(text)
        else:
            unsent.append((thinking, [text]))
        self._changed.add(key)
        self._wake.set()

    def end(self, key: Key) -> None:
        self._changed.discard(key)
        if self._texts.pop(key, _Text()).chunks:
            self._ended.append(key)
            self._wake.set()

    async def run(self) -> None:
        while True:
            await self._wake.wait()
            self._wake.clear()
            changed, ended, self._changed, self._ended = self._changed, self._ended, set(), []
            # Ends go first, since an activity may have begun again under the same id.
            chunks = [_chunk(key, done=True) for key in ended]
            chunks += [chunk for key in changed for chunk in self._next_chunks(key)]
            if chunks:
                await self._send(chunks)
                await asyncio.sleep(_PAUSE_SECONDS)

    def _next_chunks(self, key: Key) -> Iterator[dict[str, Any]]:
        text, room = self._texts[key], _MAX_CHUNK
        runs, text.unsent = text.unsent, []
        for place, (thinking, pieces) in enumerate(runs, 1):
            unsent = "".join(pieces)
            sending, is_full = unsent[:room], len(unsent) > room
            is_last = is_full or place == len(runs)
            if is_last and "\ud800" <= sending[-1:] <= "\udbff":  # Half of an emoji waits for the other half.
                sending = sending[:-1]
            if sending:
                text.chunks += 1
                room -= len(sending)
                yield _chunk(key, n=text.chunks, text=sending, **({"thinking": True} if thinking else {}))
            if is_last:
                text.unsent = [(thinking, [unsent[len(sending) :]]), *runs[place:]]
                if is_full:
                    self._changed.add(key)
                    self._wake.set()
                return

    async def _send(self, chunks: list[dict[str, Any]]) -> None:
        """Chunks are numbered, so sending them again is harmless, and none is sent before the one in front."""
        while True:
            try:
                return await self._kernel.stream(_json.dumps(chunks))
            except KernelError as refusal:
                if len(chunks) == 1:
                    return log.warning("live text was refused: %s", refusal)
                for chunk in chunks:  # One bad chunk must leave no gap in the other texts.
                    await self._send([chunk])
                return None
            except psycopg.Error:
                await asyncio.sleep(0.25)


def _chunk(key: Key, **fields: object) -> dict[str, Any]:
    task_id, epoch, activity = key
    return {"task_id": task_id, "epoch": epoch, "activity": activity, **fields}
