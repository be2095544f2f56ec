"""Where appends wait for rows that a long transaction has locked."""

import asyncio
from itertools import islice

from noeta_pg.worker._kernel import Kernel
from noeta_pg.worker._writer import Writer

_TICK = 0.1
_SCOUTS = 20


class LockedRows:
    """Appends wait in a line for the row that they most likely need, and only a few scouts ask the database.

    So ten thousand children of one locked parent cost about what one does. Since the row is a guess, each append also
    tries for itself, less and less often.
    """

    def __init__(self, kernel: Kernel) -> None:
        #: For the scouts, and for any other append that is expected to be slow.
        self.writer = Writer(kernel, patient=True)
        self._lines: dict[str, dict[asyncio.Future[bool], None]] = {}
        self._ticker: asyncio.TimerHandle | None = None

    def is_awaited(self, row: str) -> bool:
        return row in self._lines

    async def wait(self, row: str, most: float) -> bool:
        """Wait for a turn to try again. Return True if the row has just been found free."""
        loop = asyncio.get_running_loop()
        turn: asyncio.Future[bool] = loop.create_future()
        self._lines.setdefault(row, {})[turn] = None
        self._ticker = self._ticker or loop.call_later(_TICK, self._tick)
        timer = loop.call_later(most, _call, turn, False)
        try:
            return await turn
        finally:
            timer.cancel()
            if (line := self._lines.get(row)) is not None:
                line.pop(turn, None)
                if not line:
                    del self._lines[row]

    def freed(self, row: str) -> None:
        """An append that had waited for the row has gone through."""
        for turn in self._lines.pop(row, ()):
            _call(turn, True)
        self._send_scouts(2)  # The same transaction may have had many rows, and this way the news spreads fast.

    def _tick(self) -> None:
        self._send_scouts(_SCOUTS)
        self._ticker = asyncio.get_running_loop().call_later(_TICK, self._tick) if self._lines else None

    def _send_scouts(self, count: int) -> None:
        """The lines take turns, and so do the appends in each."""
        for row in list(islice(self._lines, count)):
            line = self._lines.pop(row)
            del line[scout := next(iter(line))]
            _call(scout, False)
            if line:
                self._lines[row] = line


def _call(turn: asyncio.Future[bool], is_free: bool) -> None:
    if not turn.done():
        turn.set_result(is_free)
