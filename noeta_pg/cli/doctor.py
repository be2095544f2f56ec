"""`noeta-pg doctor`."""

import secrets
import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from textwrap import indent
from typing import Any

import click
import psycopg
from psycopg import sql
from psycopg.rows import namedtuple_row
from rich.text import Text

from noeta_pg import schema
from noeta_pg.cli._arguments import SECONDS
from noeta_pg.cli._database import checked, dsn_option
from noeta_pg.cli._terminal import ago, brief, json_option, out, plain, print_json
from noeta_pg.client._connections import options
from noeta_pg.client._sessions import is_pooled
from noeta_pg.errors import SchemaError

#: What is wrong, and what to do about it.
Problems = Iterator[tuple[str, str]]

_MOST = 10
_SAME_DATABASE = "Make --listen-dsn lead straight to the same database, on the primary."
_TO_RESUME = {
    "effect_in_flight": "If it took effect: noeta-pg resume --result VALUE {task}\nIf it did not: {resume}",
    "crash_loop": "Look in the workers' logs for what killed them, and fix it. Then: {resume}",
    "code_changed": "Deploy code that fits its log. Then: {resume}",
}

# A lapsed lease, and a wait or a timeout that is due, count as ready, since with no worker nothing sweeps. A task whose
# concurrency key is in use may be held back on purpose, also by one that holds its place while it waits.
_UNSERVED = """
with held as materialized (select queue, kind, concurrency_key from noeta.tasks where lease_until > now()),
holding as materialized (
  select t.task_id, t.concurrency_key from noeta.tasks t
  where t.concurrency_key is not null and t.status <> 'ended' and t.epoch > 0
    and (select e.data #> '{concurrency,hold}' from noeta.events e where e.task_id = t.task_id and e.seq = 1) = 'true'
)
select t.queue, t.kind, count(*) as tasks, min(due.at) as since,
  (t.queue, t.kind) in (select queue, kind from held) as served
from noeta.tasks t, least(coalesce(t.lease_until, t.ready_at), t.timeout_at) due (at)
where due.at < now() - make_interval(secs => %s)
  and (t.concurrency_key is null or not exists (select from held where held.concurrency_key = t.concurrency_key))
  and (
    t.concurrency_key is null or t.task_id in (select task_id from holding)
    or t.concurrency_key not in (select concurrency_key from holding)
  )
group by t.queue, t.kind order by since limit %s
"""
# A run that may not overlap the last waits for its end, and then for up to a minute more.
_LATE_SCHEDULES = """
select s.name, s.tenant, s.queue, s.next_run_at, s.error from noeta.schedules s
where not s.paused and (s.error is not null or s.next_run_at < now() - make_interval(secs => %s) and (
  s.options ->> 'overlap' = 'allow' or (
    select coalesce(t.ended_at, now()) > now() - interval '1 minute' from noeta.tasks t where t.task_id = s.last_task_id
  ) is not true
))
order by s.next_run_at limit %s
"""
_STOPPED = """
select task_id, stopped, notice, count(*) over () as total from noeta.tasks
where stopped is not null order by created_at limit %s
"""
# Postgres hides when another role's transaction began, but not how many others it has outlasted.
_OLD_TRANSACTIONS = """
select pid, usename, xact_start, greatest(age(backend_xmin), age(backend_xid)) as outlasted
from pg_stat_activity
where (datname = current_database() or datname is null) and usename is not null and pid <> pg_backend_pid()
  and (backend_xmin is not null or backend_xid is not null) and coalesce(query, '') !~* '^\\s*vacuum'
  and coalesce(
    xact_start < now() - make_interval(secs => %s), greatest(age(backend_xmin), age(backend_xid)) > 100000
  )
order by outlasted desc limit %s
"""
_OLD_PREPARED = """
select gid, prepared from pg_prepared_xacts
where database = current_database() and prepared < now() - make_interval(secs => %s) order by prepared limit %s
"""
_OLD_SLOTS = "select slot_name, age(xmin) as outlasted from pg_replication_slots where age(xmin) > 100000"


@dataclass
class _Patient:
    conn: psycopg.Connection[Any]
    listen_dsn: str
    patience: float

    def rows(self, query: str, *arguments: object) -> list[Any]:
        return self.conn.cursor(row_factory=namedtuple_row, binary=True).execute(query, arguments or None).fetchall()


@click.command()
@click.option("--listen-dsn", envvar="NOETA_LISTEN_DSN", callback=checked, help="As given to the workers.")
@click.option("--patience", type=SECONDS, default=60, metavar="SECONDS", help="How long is too long to be left.")
@click.option("--deep", is_flag=True, help="Also run noeta.check(), which reads every log.")
@json_option
@dsn_option
def doctor(dsn: str, listen_dsn: str | None, patience: float, deep: bool, as_json: bool) -> None:
    """Look for trouble, and say what to do about it. The exit status is 1 if there is any."""
    checks: dict[str, Callable[[_Patient], Problems]] = {
        "schema": _schema,
        "notifications": _notifications,
        "ready tasks": _unserved,
        "stopped tasks": _stopped,
        "schedules": _schedules,
        "old transactions": _old_transactions,
        **({"invariants": _invariants} if deep else {}),
    }
    found: dict[str, list[tuple[str, str]]] = {}
    with psycopg.connect(dsn, **options(dsn)) as conn:
        for name, check in checks.items():
            try:
                found[name] = list(check(_Patient(conn, listen_dsn or dsn, patience)))
            except psycopg.errors.InsufficientPrivilege as error:
                advice = "Run this as the schema's owner, or have them call noeta.grant_access for this role."
                found[name] = [(f"It cannot be checked: {error.diag.message_primary}.", advice)]
            if found["schema"]:
                break

    if as_json:
        print_json({name: [{"problem": p, "advice": a} for p, a in problems] for name, problems in found.items()})
    else:
        for name, problems in found.items():
            out.print(Text.assemble(("FAIL", "bold red") if problems else ("ok  ", "green"), f"  {name}"))
            for problem, advice in problems:
                out.print(indent(plain(problem), " " * 6))
                out.print(indent(plain(advice), " " * 8), style="cyan")
    if any(found.values()):
        raise SystemExit(1)


def _schema(patient: _Patient) -> Problems:
    try:
        schema.check(patient.conn)
    except SchemaError as error:
        problem, _, advice = str(error).rpartition(". ")
        yield f"{problem}.", advice


def _notifications(patient: _Patient) -> Problems:
    [settings] = patient.rows(
        "select current_setting('transaction_read_only')::boolean as read_only,"
        " lower(current_setting('noeta.notify', true)) in ('off', 'false', 'no', '0') as muted"
    )
    if settings.read_only:
        yield "This server is read-only, so no task can run on it.", "Point the DSN at the primary."
        return
    if settings.muted:
        yield (
            "noeta.notify is off for this role or database, so its deliveries wait for a poll.",
            "Unless that is meant: alter role ROLE reset noeta.notify, or alter database DATABASE reset noeta.notify",
        )

    channel = f"noeta_doctor_{secrets.token_hex(4)}"
    try:
        if is_pooled(patient.listen_dsn, options(patient.listen_dsn)):
            yield (
                "A transaction pooler passes on no notifications, so each wake waits for a worker's poll.",
                "Set NOETA_LISTEN_DSN, here and for the workers, to a DSN that leads straight to the database.",
            )
            return
        with psycopg.connect(patient.listen_dsn, **options(patient.listen_dsn)) as listener:
            listener.execute(f"listen {channel}")
            patient.rows("select pg_notify(%s, '')", channel)
            heard = list(listener.notifies(timeout=2, stop_after=1))
            listener.execute(f"unlisten {channel}")
    except psycopg.Error as error:
        yield f"The listening connection failed: {brief(' '.join(str(error).split()), 400)}", _SAME_DATABASE
        return
    if not heard:
        yield "Notifications do not arrive, so each wake waits for a worker's poll.", _SAME_DATABASE


def _unserved(patient: _Patient) -> Problems:
    for row in patient.rows(_UNSERVED, patient.patience, _MOST):
        tasks = f"{row.tasks:,} task{'' if row.tasks == 1 else 's'}"
        problem = f"{tasks} of kind {row.kind!r} in queue {row.queue!r} could have begun as early as {ago(row.since)}"
        if row.served:
            yield f"{problem}.", "Their workers are behind: add some, or raise --concurrency."
        else:
            command = shlex.join(["noeta-pg", "worker", "APP", "--queue", row.queue])
            yield f"{problem}, and no worker holds one.", f"Start a worker whose app has that kind: {command}"


def _schedules(patient: _Patient) -> Problems:
    for row in patient.rows(_LATE_SCHEDULES, patient.patience, _MOST):
        named = f"Schedule {row.name!r}" + (f" of tenant {row.tenant!r}" if row.tenant else "")
        if row.error:
            yield f"{named} cannot start its run: {brief(row.error)}", "Remove the cause, or set the schedule again."
        else:
            command = shlex.join(["noeta-pg", "worker", "APP", "--queue", row.queue])
            yield f"{named} was due {ago(row.next_run_at)}.", f"Start a worker for its queue: {command}"


def _stopped(patient: _Patient) -> Problems:
    rows = patient.rows(_STOPPED, _MOST)
    for row in rows:
        task = shlex.quote(row.task_id)
        task = f"-- {task}" if row.task_id.startswith("-") else task
        advice = _TO_RESUME.get(row.stopped, "Deal with the cause. Then: {resume}").format(
            resume=f"noeta-pg resume {task}", task=task
        )
        advice += f"\nTo give up: noeta-pg cancel {task}"
        yield f"Task {row.task_id} is stopped, as {row.stopped}: {brief(row.notice)}", advice
    if rows and rows[0].total > len(rows):
        yield f"So are {rows[0].total - len(rows):,} more.", "List them: noeta-pg tasks --status stopped"


def _old_transactions(patient: _Patient) -> Problems:
    harm = "Until it is gone, vacuum frees nothing, and claims of tasks with concurrency keys get slower."
    for row in patient.rows(_OLD_TRANSACTIONS, patient.patience, _MOST):
        age = f"began {ago(row.xact_start)}" if row.xact_start else f"has outlasted {row.outlasted:,} others"
        advice = f"Let it finish, or end it: select pg_terminate_backend({row.pid})"
        yield f"A transaction of role {row.usename} {age}. {harm}", advice
    for row in patient.rows(_OLD_PREPARED, patient.patience, _MOST):
        advice = f"Have its owner commit it, or else: rollback prepared {sql.quote(row.gid).strip()}"
        yield f"Transaction {row.gid!r} was prepared {ago(row.prepared)}. {harm}", advice
    for row in patient.rows(_OLD_SLOTS):
        problem = f"Replication slot {row.slot_name} holds a snapshot {row.outlasted:,} transactions old. {harm}"
        drop = f"select pg_drop_replication_slot('{row.slot_name}')"
        yield problem, f"End the long query on its replica or, if the replica is gone for good: {drop}"


def _invariants(patient: _Patient) -> Problems:
    for row in patient.rows("select task_id, invariant, detail from noeta.check() limit %s", _MOST):
        advice = "Unless the tables were changed by hand, this is a fault in noeta-pg. Report it, with the task's log."
        yield f"Task {row.task_id} breaks {row.invariant}: {row.detail}", advice
