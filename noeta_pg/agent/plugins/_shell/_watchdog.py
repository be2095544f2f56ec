"""Runs one command, and kills its processes as soon as the worker can no longer answer for them.

    python _watchdog.py ALIVE_FILE OUTPUT_FD SHELL COMMAND

The worker keeps the end of its lease in the .alive file, by the monotonic clock, which all processes share. If that
time comes, the worker is frozen or cut off. If standard input is readable, it is dead, or wants the command stopped.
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


def kill_all(group: int, session: int) -> None:
    """Kill a group and, on Linux, the others in its session: `timeout` and `set -m` make groups of their own."""
    with contextlib.suppress(OSError):
        os.killpg(group, signal.SIGKILL)
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if os.getsid(pid := int(entry.name)) == session and pid != session:
                os.killpg(os.getpgid(pid), signal.SIGKILL)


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


def run(alive: Path, output: int, shell: str, line: str) -> None:
    signals, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake)
    for number in (signal.SIGCHLD, signal.SIGTERM):
        signal.signal(number, lambda *_: None)

    command = subprocess.Popen(
        [shell, "-c", "--", line], stdin=subprocess.DEVNULL, stdout=output, stderr=output, process_group=0
    )
    try:
        os.write(1, b"%d\n" % command.pid)
        status = watch(command, alive, signals)
    finally:  # Also after a normal exit: what the command left running has nobody to answer for it either.
        kill_all(command.pid, os.getpid())
        command.kill()
        command.wait()
    os.write(1, status.encode())


def main(alive: Path, output: int, shell: str, line: str) -> None:
    try:
        if seconds_left(alive) > 0:  # A worker that thaws may start this before it finds its claim gone.
            with contextlib.suppress(BrokenPipeError):
                run(alive, output, shell, line)
    finally:
        with contextlib.suppress(OSError):
            for file in alive.parent.iterdir():
                file.unlink()
            alive.parent.rmdir()


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3], sys.argv[4])
