"""Keeps a task that may be killing workers from getting another stopped as a crash loop.

A crash seals every task that the worker holds, and a third seal stops a task. So a suspect, which has two, shares a
worker with no other sealed task: any of those may be the killer, even one with a single seal, since finishing a step
resets the count. Tasks with no seal can afford one, and are claimed as ever.
"""

from noeta_pg.worker._run import Run

_SUSPECT = 2


class Quarantine:
    def __init__(self) -> None:
        self._sealed: dict[Run, int] = {}

    def add(self, run: Run, seals: int) -> None:
        self._sealed[run] = seals
        run.task.add_done_callback(lambda _: self._sealed.pop(run))

    def max_seals(self) -> int:
        """How many seals a task may have to join those that are running."""
        return max(_SUSPECT - max((seals for run, seals in self._sealed.items() if not run.is_idle), default=0), 0)
