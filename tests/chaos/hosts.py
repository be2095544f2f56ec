"""The workers' processes, which are started again whenever they die."""

import asyncio
import multiprocessing
import os
import signal
import subprocess
import sys
from pathlib import Path

from tools import debian

LEASE = 2
ROOT = Path(__file__).parents[2]
_FAKETIME = {
    "FAKETIME_CACHE_DURATION": "1",
    "FAKETIME_DONT_FAKE_MONOTONIC": "1",
    "FAKETIME_FORCE_MONOTONIC_FIX": "0",
    "FAKETIME_DISABLE_SHM": "1",
    "NO_FAKE_STAT": "1",
}


def libfaketime():
    pattern = "usr/lib/*/faketime/libfaketimeMT.so.1"
    if not any(debian.CACHE.glob(pattern)):
        debian.unpack("libfaketime")
    return next(debian.CACHE.glob(pattern))


class Nursery:
    """The harness's end of `nursery.py`. Closing it kills every worker."""

    def __init__(self, folder, faketime, apps):
        environment = {**os.environ, "PYTHONPATH": str(ROOT)}
        if faketime:
            (clock := folder / "clock").write_text("+0\n")
            environment |= {**_FAKETIME, "LD_PRELOAD": str(faketime), "FAKETIME_TIMESTAMP_FILE": str(clock)}
        self._pipe, theirs = multiprocessing.Pipe()
        with theirs:
            command = [sys.executable, "-m", "tests.chaos.nursery", str(theirs.fileno()), *apps]
            self._popen = subprocess.Popen(
                command,
                cwd=folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C would end it before it had killed the workers.
            )
        self._exits = {}
        asyncio.get_running_loop().add_reader(self._pipe.fileno(), self._hear)

    async def run(self, name, **order):
        """Return the exit status."""
        self._exits[name] = asyncio.Future()
        self._pipe.send((name, order))
        return await asyncio.shield(self._exits[name])

    def signal(self, name, number):
        self._pipe.send((name, number))

    def close(self):
        asyncio.get_running_loop().remove_reader(self._pipe.fileno())
        self._pipe.close()
        self._popen.wait()

    def _hear(self):
        try:
            name, status = self._pipe.recv()
        except (EOFError, ConnectionError):
            sys.exit("The process that forks the workers has exited.")
        self._exits.pop(name).set_result(status)


class Process:
    def __init__(self, name, command, nursery, folder, namespace, environment):
        self.name, self.frozen, self.environment = name, False, dict(environment)
        #: How often it has exited by itself, after it had begun to serve; and how often it stopped well when asked to.
        self.crashes = self.clean_stops = 0
        self.lives = 0
        self._nursery, self._log = nursery, folder / f"{name}.log"
        self._order = {"command": command, "namespace": namespace, "log": str(self._log)}
        self._log.touch()
        self._born_at, self._served, self._alive = 0, False, False

    @property
    def serves(self):
        return self._alive and self._has_served()

    def signal(self, number):
        self._nursery.signal(self.name, number)

    def end(self, number):
        self._ended_by, self._alive = number, False
        self.signal(number)

    async def supervise(self):
        while True:
            self.lives += 1
            self._born_at, self._served, self._alive, self._ended_by = self._log.stat().st_size, False, True, None
            status = await self._nursery.run(self.name, environment=self.environment, **self._order)
            self._alive = False
            if self._ended_by == signal.SIGTERM and status == 0:
                self.clean_stops += 1
            elif self._ended_by != signal.SIGKILL and self._has_served():
                self.crashes += 1
            await asyncio.sleep(0.3)

    def _has_served(self):
        if not self._served:
            with self._log.open("rb") as log:
                log.seek(self._born_at)
                self._served = b" serves " in log.read()
        return self._served


class Host:
    """A clock, a wire to Postgres, a Python worker, another for workflows alone, and a plain one."""

    def __init__(self, number, namespace, wire, nursery, folder, app):
        self.number, self.wire, self.cut_off = number, wire, False
        self._clock = folder / f"clock-{number}"
        self.skew(0)
        # The run begins in the middle of a deploy.
        environment = {"FAKETIME_TIMESTAMP_FILE": str(self._clock), "RELEASE": "new" if number == 1 else "old"}
        flags = [f"--lease={LEASE}", "--poll=0.5", "--grace=1", "--concurrency=32", "--dsn", wire.dsn]
        commands = {
            f"worker-{number}": ["noeta_pg", "worker", app, *flags],
            f"workflows-{number}": [
                "noeta_pg",
                "worker",
                "tests.chaos.workflows",
                *flags,
                f"--name=workflows-{number}",
            ],
            f"plain-{number}": ["tests.chaos.plain_worker", wire.dsn, f"plain-{number}", f"{LEASE} s"],
        }
        self.processes = [Process(*each, nursery, folder, namespace, environment) for each in commands.items()]

    def skew(self, seconds):
        draft = self._clock.with_suffix(".new")
        draft.write_text(f"{seconds:+d}\n")
        draft.replace(self._clock)

    async def deploy(self, release):
        """Stop the worker for workflows with SIGTERM, and start it again with this release of their code."""
        process = self.processes[1]
        while not process.serves:
            await asyncio.sleep(0.1)
        life, process.environment["RELEASE"] = process.lives, release
        process.end(signal.SIGTERM)
        try:
            async with asyncio.timeout(90):
                while process.lives == life:
                    await asyncio.sleep(0.1)
        except TimeoutError:
            process.crashes += 1
            process.end(signal.SIGKILL)
