"""Keeps a task that may be killing workers from getting another stopped as a crash loop.

A crash seals every task that the worker holds, and a third seal stops a task. So a suspect, which has two, shares a
worker with no other sealed task: any of those may be the killer, even one with a single seal, since finishing a step
resets the count. Tasks with no seal can afford one, and are claimed as ever.
"""

import asyncio
import contextlib

import psycopg

from noeta_pg import _json
from noeta_pg.errors import KernelError
from noeta_pg.worker._host import Host
from noeta_pg.worker._kernel import Row
from noeta_pg.worker._run import Run

_SUSPECT = 2
_RELEASE_SECONDS = 1


class Quarantine:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._sealed: dict[Run, int] = {}

    def add(self, run: Run, seals: int) -> None:
        self._sealed[run] = seals
        run.task.add_done_callback(lambda _: self._sealed.pop(run))

    def most_seals(self) -> int | None:
        """How many seals a task may have to join those that are running, or None if that has no limit."""
        worst = max((seals for run, seals in self._sealed.items() if not run.is_idle), default=0)
        return max(_SUSPECT - worst, 0) if worst else None

    async def sort_out(self, rows: list[Row]) -> list[Row]:
        """Of tasks that were claimed with no limit, return those that may run together, and release the others."""
        suspect = next((row for row in rows if row["seals"] >= _SUSPECT), None)
        if suspect is None:
            return rows
        if releases := [asyncio.create_task(self._release(row)) for row in rows if row["seals"] and row is not suspect]:
            for release in releases:
                self._host.background.add(release)
                release.add_done_callback(self._host.background.discard)
            await asyncio.wait(releases, timeout=_RELEASE_SECONDS)
        return [row for row in rows if not row["seals"] or row is suspect]

    async def _release(self, row: Row) -> None:
        """It keeps trying, since a claim that lapsed would cost the task another seal."""
        release = {"task_id": row["task_id"], "epoch": row["epoch"], "patch": {"release": True}}
        with contextlib.suppress(KernelError):
            while True:
                with contextlib.suppress(psycopg.Error):
                    await self._host.kernel.append(_json.dumps(release))
                    return
                if self._host.draining:
                    return
                await asyncio.sleep(0.05)
