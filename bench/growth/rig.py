"""A throwaway Postgres with durable commits, real workers, and the measures that several benchmarks share."""

import re
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

import psutil
import psycopg
from psycopg.conninfo import make_conninfo

from bench.peers.settings import POSTGRES
from noeta_pg import Client, schema
from noeta_pg.embedded._server import TemporaryServer

BULK = 500


class Rig(ExitStack):
    #: The command that runs the workers' Python.
    python = (sys.executable,)

    def __enter__(self):
        super().__enter__()
        self.server = self.enter_context(TemporaryServer({**POSTGRES, "max_connections": 500}))
        self.admin = self.enter_context(psycopg.connect(self.server.dsn, autocommit=True))
        self.admin.execute("create database bench")
        self.dsn = make_conninfo(self.server.dsn, dbname="bench")
        schema.install(self.dsn)
        self.db = self.enter_context(psycopg.connect(self.dsn, autocommit=True))
        self.client = self.enter_context(Client(self.dsn))
        # The worst start: whatever plans are cached from here on were made for empty tables.
        self.db.execute("vacuum analyze")
        return self

    @contextmanager
    def workers(self, count=1, *flags, app="bench.growth.workflows", concurrency=200):
        """Yield the processes once they all serve."""
        command = [*self.python, "-m", "noeta_pg", "worker", app, f"--concurrency={concurrency}", "--dsn", self.dsn]
        processes = [psutil.Popen([*command, *flags], stderr=subprocess.PIPE, text=True) for _ in range(count)]
        try:
            for process in processes:
                assert "serves" in (line := process.stderr.readline()), line + process.stderr.read()
            yield processes
        finally:
            for process in processes:
                process.terminate()
            for process in processes:
                complaints = [line for line in process.communicate()[1].splitlines() if " INFO " not in line]
                print(*complaints[:5], sep="\n", end="\n" if complaints else "", file=sys.stderr)

    def value(self, query, *arguments):
        return self.db.execute(query, arguments or None).fetchone()[0]

    def queries_in(self, seconds):
        """Wait that long, and count the statements that the server logs meanwhile."""
        self._log_statements("all")
        start = self.server.log.stat().st_size
        time.sleep(seconds)
        logged = self.server.log.read_bytes()[start:]
        self._log_statements("none")
        return len(re.findall(rb"LOG:  (statement|execute)", logged))

    def _log_statements(self, which):
        self.admin.execute(f"alter system set log_statement = '{which}'")
        self.admin.execute("select pg_reload_conf()")

    def start(self, kind, count, **arguments):
        return self.client.start_many([{"kind": kind, **arguments}] * count)

    def until(self, ids, status):
        """Tasks are served in order, so all are counted only once the last has got there."""
        query = "select count(*) from noeta.tasks where task_id = any(%s) and status = %s"
        for some in (ids[-1:], ids):
            while self.value(query, some, status) < len(some):
                time.sleep(0.05)

    def seconds_to_end(self, ids, since):
        self.until(ids, "ended")
        query = "select max(ended_at), count(*) from noeta.tasks where task_id = any(%s) and outcome = 'completed'"
        last, completed = self.db.execute(query, [ids]).fetchone()
        assert completed == len(ids)
        return last.timestamp() - since

    def sleepers(self, count):
        self.until(ids := self.start("sleeper", count), "waiting")
        return ids

    def signal_all(self, ids):
        item = {"type": "External", "name": "go", "data": 0}
        for first in range(0, len(ids), BULK):
            self.client.deliver_many({"task_id": task_id, "item": item} for task_id in ids[first : first + BULK])

    def wake_rate(self, count=8000):
        """Wakes a second, signalled in bulk."""
        ids, since = self.sleepers(count), time.time()
        self.signal_all(ids)
        return count / self.seconds_to_end(ids, since)

    def wake_ms(self, count=200):
        """The median time from a signal to user code, one at a time."""
        ids = self.sleepers(count)
        for task_id in ids:
            time.sleep(0.015)
            self.client.signal(task_id, "go", time.monotonic())
        return statistics.median(map(self.client.result, ids)) * 1000


def median_of(measure, times=3):
    return statistics.median(measure() for _ in range(times))
