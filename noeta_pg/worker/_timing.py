"""Small pieces of waiting that the worker's loops share."""

import asyncio
from collections.abc import Iterator


def backoff(first: float, most: float) -> Iterator[float]:
    """Yield pauses that double, up to `most`."""
    while True:
        yield min(first, most)
        first = min(first * 2, most)


async def wait_for(event: asyncio.Event, seconds: float | None) -> bool:
    """Wait until the event is set or the time is up, and return whether it is set."""
    try:
        async with asyncio.timeout(seconds):
            return await event.wait()
    except TimeoutError:
        return event.is_set()
