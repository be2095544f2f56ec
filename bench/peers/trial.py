"""The sender process: it takes one measure of one system, in that system's environment, and prints the figures."""

import asyncio
import importlib
import json
import multiprocessing
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing.synchronize import Event
from typing import Any

import psutil
import psycopg

from bench.peers.marks import marks
from bench.peers.measures import MEASURES
from bench.peers.systems import Sender

PATIENCE = 60


@dataclass
class Trial:
    """What a measure has to work with."""

    sender: Sender
    url: str
    db: psycopg.Connection
    tasks: int
    in_flight: int
    worker: multiprocessing.Process
    go: Event
    postgres_pid: int

    async def begin(self, workflow: str, numbers: range) -> list[Any]:
        """Start the tasks, and only then the worker."""
        tasks = await self.sender.start(workflow, numbers)
        self.db.execute("analyze")
        self.go.set()
        return tasks

    @contextmanager
    def worker_paused(self) -> Iterator[None]:
        self.go.set()  # Setting it waits for the worker to notice.
        process = psutil.Process(self.worker.pid)
        process.suspend()
        try:
            yield
        finally:
            process.resume()

    async def marked(self, numbers: Sequence[int]) -> None:
        for number in reversed(numbers):
            await self._until(f"mark {number}", lambda number=number: marks[number], pause=0.004)

    async def counted(self, query: str, count: int, pause: float = 0.004) -> float:
        """Wait for the database to show so many, and return the time at which it did."""
        return await self._until(f"{count} from {query}", lambda: self.db.execute(query).fetchone()[0] >= count, pause)

    async def finished(self, count: int) -> float:
        """Return when the last result was committed. The marks come first, to keep queries out of the measure."""
        await self.marked(range(count))
        return await self.counted(self.sender.COMPLETED, count)

    def verify(self, expected: Sequence[int]) -> None:
        if sorted(self.sender.results(self.db)) != list(expected):
            raise RuntimeError("The results in the database are not those that the tasks should have returned.")

    def cpu(self) -> float:
        """Seconds used so far by the sender, the worker and Postgres, with its processes that have exited."""
        postgres = psutil.Process(self.postgres_pid)
        while True:
            try:
                processes = [psutil.Process(), psutil.Process(self.worker.pid), postgres, *postgres.children()]
                return sum(sum(process.cpu_times()[:4]) for process in processes)
            except psutil.NoSuchProcess:  # Its time has passed to its parent, so count again.
                continue

    async def _until(self, what: str, condition: Callable[[], object], pause: float) -> float:
        deadline = time.monotonic() + PATIENCE
        while (now := time.monotonic()) < deadline:
            if condition():
                return now
            if not self.worker.is_alive():
                raise RuntimeError(f"The worker exited with status {self.worker.exitcode}.")
            await asyncio.sleep(pause)
        raise TimeoutError(f"Waited {PATIENCE} s for {what}.")


def main(system, measure, url, options, tasks, in_flight, postgres_pid):
    module = importlib.import_module(f"bench.peers.systems.{system.replace('-', '_')}")
    # Forking saves importing the system twice. It comes before any thread or connection exists.
    context = multiprocessing.get_context("fork")
    go = context.Event()

    def work():
        go.wait()
        module.serve(url, options)

    async def send():
        sender = module.Sender()
        await sender.open(url, options)
        with psycopg.connect(url, autocommit=True) as db:
            figures = await MEASURES[measure](Trial(sender, url, db, tasks, in_flight, worker, go, postgres_pid))
        print(json.dumps(figures), flush=True)

    worker = context.Process(target=work)
    worker.start()
    try:
        asyncio.run(send())
    finally:
        worker.kill()


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
