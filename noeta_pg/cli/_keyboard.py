"""Lines from standard input, without blocking the event loop."""

import asyncio
import io
import os
import termios

from noeta_pg._steps import in_thread
from noeta_pg.cli._terminal import err


class Keyboard:
    def __init__(self) -> None:
        self._line: asyncio.Future[bytes] | None = None

    async def read(self, prompt: str) -> str:
        """Return the next line, or raise EOFError. If this is cancelled, the line goes to the next call."""
        if os.isatty(0):  # What was typed before a question was shown is no answer to it.
            termios.tcflush(0, termios.TCIFLUSH)
            if self._line and self._line.done():
                self._line = None
        err.print(prompt, end="", style="bold")

        # Unbuffered, because a thread that is blocked in sys.stdin would abort the interpreter's exit.
        self._line = self._line or asyncio.ensure_future(in_thread(io.FileIO(0, closefd=False).readline))
        try:
            line = await asyncio.shield(self._line)
        except asyncio.CancelledError:
            err.print()
            raise
        self._line = None
        if not (line and os.isatty(0)):
            err.print()
        if not line:
            raise EOFError
        return line.decode("utf-8-sig", "replace").rstrip("\r\n")
