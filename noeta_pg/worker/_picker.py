"""Claims those of a queue's tasks that this worker can take on, beside the ones that it has."""

from typing import NamedTuple

from noeta_pg.worker._host import Host
from noeta_pg.worker._kernel import Ask, Row
from noeta_pg.worker._quarantine import Quarantine
from noeta_pg.worker._run import Run

# The kernel takes a task of up to this size whatever `max_bytes` says.
_SMALL = 64 * 1024
# How much JSON the larger tasks that run at once may come to. As Python objects it takes up to thirty times as much.
_BYTES_A_SLOT, _LEAST_BYTES = 512 * 1024, 8 * 1024 * 1024
# A claim that comes to this much may have stopped early.
_HEAVY = 1024 * 1024


class Picked(NamedTuple):
    rows: list[Row]
    asked_at: float
    #: Another claim would find nothing more for now.
    exhausted: bool


class Picker:
    def __init__(self, host: Host, worker: str, kinds: list[str], concurrency: int) -> None:
        self._host = host
        self._worker = worker
        self._kinds = kinds
        self._quarantine = Quarantine()
        self._budget = max(concurrency * _BYTES_A_SLOT, _LEAST_BYTES)
        self._large: dict[Run, int] = {}

    def started(self, run: Run, row: Row) -> bool:
        """Return whether the task may keep others from being claimed until it is over."""
        if row["seals"]:
            self._quarantine.add(run, row["seals"])
        if row["bytes"] > _SMALL:
            self._large[run] = row["bytes"]
            run.task.add_done_callback(lambda _: self._large.pop(run))
        return bool(row["seals"] or row["bytes"] > _SMALL)

    async def pick(self, queue: str, wanted: int) -> Picked:
        room = max(self._budget - sum(size for run, size in self._large.items() if not run.is_idle), 0)
        ask = Ask(self._worker, queue, wanted, self._host.lease, self._kinds, room, self._quarantine.max_seals())
        rows, asked_at = await self._host.kernel.claim(ask)
        return Picked(rows, asked_at, len(rows) < wanted and sum(row["bytes"] for row in rows) < _HEAVY)
