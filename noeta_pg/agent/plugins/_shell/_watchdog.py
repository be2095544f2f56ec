"""Runs one command, and kills its process group as soon as the worker can no longer answer for it.

    python _watchdog.py ALIVE_FILE OUTPUT_FD SHELL COMMAND

The worker keeps the end of its lease in the .alive file, by the monotonic clock, which all processes share. If that
time comes, the worker is frozen or cut off. If standard input closes, it is dead, or wants the command stopped.
Standard output gets the group's id and, at the end, the exit status.
"""

import contextlib
import os
import select
import signal
import subprocess
import sys
import time
from pathlib import Path


def seconds_left(alive: Path) -> float:
    try:
        return float(alive.read_text()) - time.monotonic()
    except (OSError, ValueError):
        return 0


def watch(command: "subprocess.Popen[bytes]", alive: Path, signals: int) -> str:
    while command.poll() is None:
        if (left := seconds_left(alive)) <= 0:
            return "lost"
        readable, _, _ = select.select([0, signals], [], [], min(left, 60))
        if 0 in readable or (readable and signal.SIGTERM in os.read(signals, 4096)):
            return "stopped"
    return str(command.returncode)


def main(alive: Path, output: int, shell: str, line: str) -> None:
    signals, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake)
    for number in (signal.SIGCHLD, signal.SIGTERM):
        signal.signal(number, lambda *_: None)

    command = subprocess.Popen(
        [shell, "-c", line], stdin=subprocess.DEVNULL, stdout=output, stderr=output, process_group=0
    )
    try:
        os.write(1, b"%d\n" % command.pid)
        status = watch(command, alive, signals)
    finally:  # Also after a normal exit: what the command left running has nobody to answer for it either.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(command.pid, signal.SIGKILL)
        command.kill()
        command.wait()
        with contextlib.suppress(OSError):
            alive.unlink(missing_ok=True)
            alive.parent.rmdir()
    with contextlib.suppress(BrokenPipeError):
        os.write(1, status.encode())


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3], sys.argv[4])
