"""Hostile neighbours. No fault strikes meanwhile, so whatever an innocent task suffers is on a neighbour's account."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass

import psycopg
from psycopg.conninfo import make_conninfo

from noeta_pg import schema
from tests.chaos.hosts import ROOT
from tests.support.waiting import until

#: Longer than the bound, so that an innocent which has to sit out a lease is caught.
LEASE = 13
BOUND_SECONDS = 12
INNOCENTS = 40
GAP_SECONDS = 0.2

_INNOCENTS = """
select task_id, coalesce(outcome, stopped, status), date_part('epoch', coalesce(ended_at, now()) - created_at),
  exists (select from noeta.events e where e.task_id = t.task_id and type = 'StepAttemptAbandoned')
from noeta.tasks t where kind = 'innocent' order by 3 desc
"""


def _open_transaction(db):
    db.execute("select noeta.start('parent', '100', 'parent')")
    until(lambda: db.execute("select from noeta.tasks where task_id = 'parent' and status = 'waiting'").rowcount)
    db.execute("begin; select noeta.signal('parent', 'note')")


def _backlog(db):
    db.execute("select noeta.start('dawdler', '0.2', queue => 'other') from generate_series(1, 4000)")


def _payloads(db):
    db.execute("""
        with input as (select jsonb_agg(jsonb_build_object('id', n)) as rows from generate_series(1, 300000) n)
        select noeta.start('counter', rows) from input, generate_series(1, 12)
    """)


def _fan_out(db):
    db.execute("select noeta.start('cruncher', '120')")


def _twice_sealed(db):
    db.execute("select noeta.start('dawdler', '600', queue => 'own-' || n) from generate_series(0, 1) n")
    until(lambda: db.execute("select from noeta.tasks where status = 'running'").rowcount == 2)
    with db.transaction():
        db.execute("select noeta.start('dawdler', '0')")
        for _ in range(2):
            db.execute("select noeta.claim('dead', lease => '1 ms'); select pg_sleep(0.01)")


def _cancelled_transactions(db):
    db.execute("select noeta.start('hoarder') from generate_series(1, 10)")
    asleep = "select from pg_stat_activity where wait_event = 'PgSleep' and datname = current_database()"
    until(lambda: db.execute(asleep).rowcount == 10)
    db.execute("select noeta.cancel(task_id) from noeta.tasks")


@dataclass
class Neighbour:
    title: str
    #: Takes a connection, which stays open for as long as the innocents run.
    move_in: Callable
    workers: int = 1
    #: What the workers' command runs under.
    limits: tuple = ()
    flags: tuple = ()


NEIGHBOURS = {
    "open-transaction": Neighbour("an open transaction on a parent", _open_transaction, workers=2),
    "backlog": Neighbour("a backlog in another queue", _backlog, flags=("--no-listen", "--poll=0.5")),
    "payloads": Neighbour("huge payloads", _payloads, limits=("prlimit", f"--data={512 << 20}")),
    "fan-out": Neighbour("a wide fan-out of sync steps that compute", _fan_out),
    "twice-sealed": Neighbour("a task that has lost two workers", _twice_sealed, workers=2),
    "cancelled-transactions": Neighbour("slow transactions that were cancelled", _cancelled_transactions),
}


def live_beside(name, server, folder):
    """Return the longest that an innocent task took, and findings as the checker's."""
    neighbour, dsn = NEIGHBOURS[name], make_conninfo(server.dsn, dbname=name)
    with psycopg.connect(server.dsn, autocommit=True) as admin:
        admin.execute(f'create database "{name}"')
    schema.install(dsn)

    with ExitStack() as stack:
        db, theirs = (stack.enter_context(psycopg.connect(dsn, autocommit=True)) for _ in range(2))
        workers = [Worker(name, number, dsn, folder) for number in range(neighbour.workers)]
        for worker in workers:
            stack.callback(worker.kill)
        until(lambda: all(worker.serves for worker in workers), timeout=60)

        neighbour.move_in(theirs)
        for _ in range(INNOCENTS):
            db.execute("select noeta.start('innocent')")
            time.sleep(GAP_SECONDS)
        with suppress(AssertionError):  # Those that have not ended by then are reported.
            until(lambda: all(state == "completed" for _, state, *_ in db.execute(_INNOCENTS)), BOUND_SECONDS)

        innocents = db.execute(_INNOCENTS).fetchall()
        findings = list(_judge(neighbour, innocents, workers))
        findings += db.execute("select invariant, task_id, detail from noeta.check()")
    return innocents[0][2], findings


class Worker:
    def __init__(self, name, number, dsn, folder):
        self.name, neighbour = f"{name}-{number}", NEIGHBOURS[name]
        queues = [f"--queue={queue}" for queue in ("other", "default", f"own-{number}")]
        command = [sys.executable, "-m", "noeta_pg", "worker", "tests.chaos.street", f"--lease={LEASE}", "--dsn", dsn]
        self._log = folder / f"{self.name}.log"
        with self._log.open("wb") as log:
            self._popen = subprocess.Popen(
                [*neighbour.limits, *command, *queues, *neighbour.flags],
                cwd=folder,
                env={**os.environ, "PYTHONPATH": str(ROOT)},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    @property
    def serves(self):
        return " serves " in self._log.read_text(errors="replace") and self._popen.poll() is None

    def kill(self):
        self._popen.kill()
        self._popen.wait()


def _judge(neighbour, innocents, workers):
    for task_id, state, seconds, sealed in innocents:
        if sealed or state not in ("completed", "ready", "running", "waiting"):
            yield "innocents_unharmed", task_id, f"beside {neighbour.title}, it lost a claim or stopped, and is {state}"
        elif seconds > BOUND_SECONDS:
            yield "innocents_on_time", task_id, f"beside {neighbour.title}, it was {state} after {seconds:.1f} s"
    for worker in workers:
        if not worker.serves:
            yield "workers_live", None, f"beside {neighbour.title}, {worker.name} exited by itself"
