"""The workers' processes, which are started again whenever they die."""

import asyncio
import os
import subprocess
import sys
from pathlib import Path

from tools import debian

LEASE = 2
ROOT = Path(__file__).parents[2]


def libfaketime():
    pattern = "usr/lib/*/faketime/libfaketimeMT.so.1"
    if not any(debian.CACHE.glob(pattern)):
        debian.unpack("libfaketime")
    return next(debian.CACHE.glob(pattern))


class Process:
    def __init__(self, name, command, folder, environment):
        self.name, self.frozen = name, False
        #: How often it has exited by itself, after it had begun to serve.
        self.crashes = 0
        self._command, self._folder, self._environment = command, folder, environment
        self._lives = 0
        self._start()

    @property
    def serves(self):
        self._served = self._served or " serves " in self._log.read_text(errors="replace")
        return self._served and self._popen.poll() is None

    def signal(self, number):
        self._popen.send_signal(number)

    def kill(self):
        self._killed = True
        self._popen.kill()
        self._popen.wait()

    async def supervise(self):
        while True:
            await asyncio.sleep(0.1)
            if self._popen.poll() is not None:
                self.crashes += not self.serves and self._served and not self._killed
                self._start()

    def _start(self):
        self._lives += 1
        self._killed = self._served = False
        self._log = self._folder / f"{self.name}-{self._lives}.log"
        with self._log.open("wb") as log:
            self._popen = subprocess.Popen(
                self._command, cwd=self._folder, env=self._environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )


class Host:
    """A clock, a wire to Postgres, a Python worker, another for workflows alone, and a plain one."""

    def __init__(self, number, enter, wire, folder, faketime):
        self.number, self.wire, self.cut_off = number, wire, False
        self._clock = folder / f"clock-{number}"
        self.skew(0)
        environment = {**os.environ, "PYTHONPATH": str(ROOT)}
        if faketime:
            environment |= {
                "LD_PRELOAD": str(faketime),
                "FAKETIME_TIMESTAMP_FILE": str(self._clock),
                "FAKETIME_CACHE_DURATION": "1",
                "FAKETIME_DONT_FAKE_MONOTONIC": "1",
                "FAKETIME_FORCE_MONOTONIC_FIX": "0",
                "FAKETIME_DISABLE_SHM": "1",
                "NO_FAKE_STAT": "1",
            }
        python = [*enter, sys.executable, "-m"]
        flags = [f"--lease={LEASE}", "--poll=0.5", "--concurrency=32", "--dsn", wire.dsn]
        named = f"--name=workflows-{number}"
        commands = {
            f"worker-{number}": [*python, "noeta_pg", "worker", "tests.chaos.app", *flags],
            f"workflows-{number}": [*python, "noeta_pg", "worker", "tests.chaos.workflows", *flags, named],
            f"plain-{number}": [*python, "tests.chaos.plain_worker", wire.dsn, f"plain-{number}", f"{LEASE} s"],
        }
        self.processes = [Process(name, command, folder, environment) for name, command in commands.items()]

    def skew(self, seconds):
        draft = self._clock.with_suffix(".new")
        draft.write_text(f"{seconds:+d}\n")
        draft.replace(self._clock)
