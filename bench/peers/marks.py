"""When user code reached a line, told to the sender through shared memory, so that timing costs no query.

Each task has a number, marks the slot of that number, and returns it. time.monotonic is the same in every process.
"""

import asyncio
import mmap
import os
import time
from pathlib import Path

with Path(os.environ["BENCH_MARKS"]).open("r+b") as file:
    marks = memoryview(mmap.mmap(file.fileno(), 0)).cast("d")

FIRST = -1  # The slot for the first line that any task reaches.


def mark(number: int) -> int:
    if not marks[number]:  # A replay passes the same line again.
        marks[number] = time.monotonic()
    return number


async def nothing() -> int:
    return 0


async def hang(number: int) -> None:
    """A step that runs until it is cancelled. It marks its start, and in the next slot its end."""
    mark(number)
    try:
        await asyncio.Event().wait()
    finally:
        mark(number + 1)
