"""An upgrade from 0.1.0 with a million waiting tasks, while that release's own worker and client are at work."""

import json
import re
import subprocess
import tempfile
import time
from pathlib import Path

from psycopg.conninfo import make_conninfo

from bench.growth.crowd import gather_crowd
from noeta_pg import schema
from tests.support.releases import first_release

CALM_SECONDS = 3  # of work before the upgrade, and after it
LOGGED_MS = 20

_LONGEST_WAKE = "select max(result::float8) * 1000 from noeta.tasks where task_id = any(%s) and outcome = 'completed'"


def upgrade(rig):
    old = first_release(Path(rig.enter_context(tempfile.TemporaryDirectory())))
    rig.db.execute("drop schema noeta cascade")
    old.run("-m", "noeta_pg", "install", "--dsn", rig.dsn)
    rig.python = old.python
    gather_crowd(rig)

    # The worker's calls are seen in the server's log. The upgrade's own statements are kept out of it.
    rig.admin.execute(f"alter database bench set log_min_duration_statement = {LOGGED_MS}")
    unlogged = make_conninfo(rig.dsn, options="-c log_min_duration_statement=-1 -c log_min_messages=fatal")
    command = [*old.python, "-m", "bench.growth.old_sender", rig.dsn]
    with rig.workers() as [worker], subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as sender:
        assert sender.stdout.readline() == b"sending\n"
        time.sleep(CALM_SECONDS)
        offset, since = rig.server.log.stat().st_size, time.monotonic()
        assert schema.install(unlogged)
        seconds = time.monotonic() - since
        time.sleep(CALM_SECONDS)
        sent = json.loads(sender.communicate()[0])
        assert worker.poll() is None, "0.1.0's worker has exited"
        rig.until(sent["woken"], "ended")
        log = rig.server.log.read_bytes()[offset:]

    durations = map(float, re.findall(rb"duration: ([\d.]+) ms", log))
    return {
        "the upgrade, s": seconds,
        "the sender's calls": sent["calls"],
        "the sender's calls that failed": sent["failed"],
        "the sender's longest call, ms": sent["longest"] * 1000,
        "statements that failed, the worker's too": log.count(b" ERROR: "),
        f"the longest statement, the worker's too, ms (0 if under {LOGGED_MS})": max(durations, default=0),
        "the longest time from a signal to user code, ms": rig.value(_LONGEST_WAKE, sent["woken"]),
    }
