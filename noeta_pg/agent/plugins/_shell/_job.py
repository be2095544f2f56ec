"""A command under its watchdog."""

import asyncio
import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from noeta_pg.agent.plugins._shell._output import Output
from noeta_pg.agent.plugins._shell._watchdog import kill_all

_WATCHDOG = Path(__file__).with_name("_watchdog.py")

# A command that floods its output is read at about 30 MB/s, and so cannot take the worker's loop.
_READ_BYTES = 65536
_FLOOD_PAUSE = 0.002


class Job:
    """Starts at once. Whatever way `finished` ends, cancelled included, the command's process group is killed."""

    def __init__(
        self,
        command: str,
        *,
        shell: str,
        cwd: Path | None,
        env: Mapping[str, str],
        max_output: int,
        lease_left: Callable[[], float],
    ) -> None:
        self.output = Output(max_output)
        #: For the caller to note that the model asked for the end, and so need not be told of it.
        self.killed = False
        self._lease_left = lease_left
        self._loop = asyncio.get_running_loop()
        self._alive = Path(tempfile.mkdtemp(prefix="noeta-job-")) / ".alive"
        self._reported = b""
        self._ended = self._loop.create_future()
        self._pipe, write_end = os.pipe()
        try:
            self._vouch()
            self._watchdog = subprocess.Popen(
                [sys.executable, "-I", "-S", _WATCHDOG, self._alive, str(write_end), shell, command],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                pass_fds=[write_end],
                bufsize=0,
                cwd=cwd,
                env=env,
                start_new_session=True,  # What stops or interrupts the worker's process group must not reach it.
            )
        except BaseException:
            self._clean_up()
            raise
        finally:
            os.close(write_end)

        assert self._watchdog.stdout
        os.set_blocking(self._pipe, False)
        self._pause: asyncio.TimerHandle | None = None
        self._loop.add_reader(self._pipe, self._on_output)
        self._loop.add_reader(self._watchdog.stdout, self._on_report)

    def stop(self) -> None:
        assert self._watchdog.stdin
        # Closing is not enough, since a fork of the worker may hold the pipe too.
        with contextlib.suppress(BrokenPipeError, ValueError), self._watchdog.stdin as orders:
            orders.write(b".")

    async def finished(self) -> int | str:
        """Return the exit status; or "stopped", or "lost" if the watchdog had to kill it."""
        try:
            await asyncio.shield(self._ended)
        finally:
            self.stop()
        status = self._reported.partition(b"\n")[2].decode() or "lost"
        return status if status.isalpha() else int(status)

    def _vouch(self) -> None:
        """Tell the watchdog how long the claim is certain to last, less a margin in which to kill."""
        now = time.monotonic()  # First, so that a freeze between these lines cannot lengthen the lease.
        left = self._lease_left()
        with contextlib.suppress(OSError):  # The watchdog has finished, or will take the silence for the worst.
            (draft := self._alive.with_suffix(".new")).write_text(repr(now + left - min(left / 10, 1)))
            draft.replace(self._alive)
        self._vouching = self._loop.call_later(min(max(left / 6, 0.01), 60), self._vouch)

    def _read(self) -> int | None:
        """Return how many bytes were read, which at the end is 0; or None if there are none for now."""
        try:
            data = os.read(self._pipe, _READ_BYTES)
        except BlockingIOError:
            return None
        self.output.add(data)
        return len(data)

    def _on_output(self) -> None:
        count = self._read()
        if count == 0 or (count and count >= _READ_BYTES // 16):
            self._loop.remove_reader(self._pipe)
            if count:
                self._pause = self._loop.call_later(_FLOOD_PAUSE, self._loop.add_reader, self._pipe, self._on_output)

    def _on_report(self) -> None:
        reports = self._watchdog.stdout
        assert reports
        if data := reports.read(100):
            self._reported += data
            return

        group, _, status = self._reported.partition(b"\n")
        if group and not status:  # The watchdog itself was killed.
            kill_all(int(group), self._watchdog.pid)
        if self._pause:
            self._pause.cancel()
        self._loop.remove_reader(reports)
        self._loop.remove_reader(self._pipe)
        for _ in range(16):  # What the pipe holds. A process that has left the group may never close it.
            if not self._read():
                break
        reports.close()
        self.stop()
        self._clean_up()
        threading.Thread(target=self._watchdog.wait, daemon=True).start()
        self._ended.set_result(None)

    def _clean_up(self) -> None:
        self._vouching.cancel()
        os.close(self._pipe)
        shutil.rmtree(self._alive.parent, ignore_errors=True)
