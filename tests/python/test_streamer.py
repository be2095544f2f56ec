"""How a worker's live text is cut into chunks."""

import asyncio
import json

from noeta_pg.worker import _streamer
from tests.support import until_async


class Recorder:
    def __init__(self):
        self.chunks = []

    async def stream(self, chunks):
        self.chunks += json.loads(chunks)


async def test_text_and_thinking_keep_their_order_and_one_numbering_however_they_are_cut(monkeypatch):
    monkeypatch.setattr(_streamer, "_MAX_CHUNK", 4)
    monkeypatch.setattr(_streamer, "_PAUSE_SECONDS", 0)
    kernel = Recorder()
    streamer = _streamer.Streamer(kernel)
    for text, thinking in [
        ("a", True),
        ("b", True),
        ("cd", False),
        ("e", True),
        ("fgh\ud83d", False),
        ("\ude00", False),
    ]:
        streamer.add(("t", 1, "reply"), text, thinking)
    running = asyncio.create_task(streamer.run())

    async def is_sent():
        return len(kernel.chunks) == 5

    await until_async(is_sent)
    running.cancel()
    assert [(chunk["n"], chunk["text"], chunk.get("thinking")) for chunk in kernel.chunks] == [
        (1, "ab", True),
        (2, "cd", None),
        (3, "e", True),
        (4, "fgh", None),
        (5, "😀", None),
    ]
