"""Real `noeta-pg worker` processes on a user's file, each ended by its own pid."""

import subprocess
import sys
from pathlib import Path

NOETA_PG = Path(sys.executable).with_name("noeta-pg")


class WorkerProcess(subprocess.Popen):
    def __init__(self, command, log):
        self._log = log
        with log.open("wb") as output:
            super().__init__(command, cwd=log.parent, stdin=subprocess.DEVNULL, stdout=output, stderr=output)

    @property
    def output(self):
        return self._log.read_text(errors="replace")

    def sigkill(self):
        """Kill it, and return once it is gone."""
        self.kill()
        self.wait()


class Workers:
    """`with Workers(file, dsn, folder) as workers: workers.start(lease=1)`. Leaving kills those still alive.

    They run in `folder`. What they printed is shown when a test fails.
    """

    def __init__(self, file, dsn, folder, **options):
        self._command = [NOETA_PG, "worker", file, "--dsn", dsn]
        self._folder = Path(folder)
        self._options = options
        self._started = []

    def start(self, **options):
        """Start a worker, with the command's options as keywords. It may not be serving yet."""
        flags = [f"--{name}={value}" for name, value in {**self._options, **options}.items()]
        worker = WorkerProcess([*self._command, *flags], self._folder / f"worker-{len(self._started) + 1}.log")
        self._started.append(worker)
        return worker

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for worker in self._started:
            worker.sigkill()
        for worker in self._started:
            print(f"--- worker {worker.pid}, exit status {worker.returncode}\n{worker.output}")
