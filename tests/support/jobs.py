"""Commands that say which processes they are, so that a test can see those die."""

from pathlib import Path

from tests.support.waiting import until_async


def is_alive(pid):
    """An orphan's zombie is dead, however long the machine's init takes to reap it."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] not in "ZX"
    except OSError:
        return False


class Family:
    """A command's watchdog, shell and grandchildren, one of which has a process group of its own."""

    def __init__(self, folder, name="job", then="wait"):
        self._file = folder / f"{name}.pids"
        self.command = f"sleep 99 & a=$!; set -m; sleep 99 & set +m; echo $PPID $$ $a $! > {self._file}; {then}"

    @property
    def pids(self):
        return [int(pid) for pid in self._file.read_text().split()] if self._file.exists() else []

    @property
    def alive(self):
        return [pid for pid in self.pids if is_alive(pid)]

    async def started(self):
        await until_async(lambda: len(self.pids) == 4)

    async def gone(self):
        await self.started()
        await until_async(lambda: not self.alive)
