"""The kernel as any client sees it: one connection that calls its SQL functions, with no worker in between."""

from contextlib import contextmanager

import psycopg
from psycopg import sql
from psycopg.types.json import Jsonb

from tests.support import connect

LEASE = "1 hour"  # No lease lapses unless a test moves the clock.

COMPLETED = {"outcome": "completed"}
EFFECT = [{"id": "1", "name": "pay", "effect": True}]
APPROVAL = {"on": "approval", "ids": ["r"]}
GO = {"on": "signal", "ids": ["go"], "only": True}


def _literal(value):
    """Dicts, and lists of them, are JSON. Other lists are arrays."""
    is_json = isinstance(value, dict) or (isinstance(value, list) and isinstance(value[0], dict))
    return sql.Literal(Jsonb(value) if is_json else value)


def statement(function, *arguments, **named):
    given = [*map(_literal, arguments), *(sql.Identifier(k) + sql.SQL(" => ") + _literal(v) for k, v in named.items())]
    return sql.SQL("select * from {}({})").format(sql.Identifier("noeta", function), sql.SQL(", ").join(given))


def outcome(action, *arguments):
    """What `action` returns or, if Postgres refuses it, the SQLSTATE."""
    try:
        return action(*arguments)
    except psycopg.Error as error:
        return error.sqlstate


class Kernel:
    """Unless told otherwise, a task has a queue of its own, named as it is, so that a test can claim just that one."""

    def __init__(self, dsn):
        self.conn = connect(dsn)
        self.pid = self.conn.info.backend_pid

    def call(self, function, *arguments, **named):
        return self.conn.execute(statement(function, *arguments, **named)).fetchall()

    def value(self, function, *arguments, **named):
        return self.call(function, *arguments, **named)[0][function]

    @contextmanager
    def snapshot(self):
        """A REPEATABLE READ transaction that sees the database as it is now."""
        with self.conn.transaction():
            self.conn.execute("set transaction isolation level repeatable read")
            self.conn.execute("select")
            yield

    # What an application does

    def start(self, task_id, queue=None, **options):
        return self.value("start", "k", task_id=task_id, queue=queue or task_id, options=options)

    def signal(self, task_id, name="go", **named):
        return self.value("signal", task_id, name, **named)

    def answer(self, task_id, decision):
        return self.value("answer", task_id, "r", decision)

    def cancel(self, task_id):
        return self.value("cancel", task_id)

    # What a worker does

    def claims(self, queue, max_tasks=100, worker="w"):
        return self.call("claim", worker, queue, max_tasks, LEASE)

    def log(self, claim, type, data, **patch):
        return self.call("append", claim["task_id"], claim["epoch"], [{"type": type, "data": data}], patch)[0]

    def claim(self, queue, worker="w"):
        return next(iter(self.claims(queue, 1, worker)), None)

    def append(self, claim, *types, **patch):
        events = {"events": [{"type": name} for name in types]} if types else {}
        return self.call("append", claim["task_id"], claim["epoch"], patch=patch, **events)[0]

    def complete_many(self, claims):
        ends = [{"task_id": c["task_id"], "epoch": c["epoch"], "patch": {"end": COMPLETED}} for c in claims]
        return self.call("append_many", ends)

    def take(self, claim):
        return self.call("take", claim["task_id"], claim["epoch"])[0]

    def renew(self, claim, lease=LEASE):
        return self.call("renew", [claim["task_id"]], [claim["epoch"]], lease)[0]

    def running(self, task_id, **options):
        return self.claim(self.start(task_id, **options))

    def waiting(self, task_id, wait, **patch):
        claim = self.running(task_id)
        self.append(claim, wait=wait, **patch)
        return claim

    def spawn(self, parent, task_id, **fields):
        """Create a child, and claim it."""
        self.append(parent, children=[{"task_id": task_id, "kind": "k", "queue": task_id, **fields}])
        return self.claim(task_id)

    # What the views show

    def task(self, task_id):
        return self.conn.execute("select * from noeta.tasks where task_id = %s", [task_id]).fetchone()

    def status(self, task_id):
        return self.task(task_id)["status"]

    def story(self, task_id):
        rows = self.conn.execute("select type from noeta.events where task_id = %s order by seq", [task_id])
        return [row["type"] for row in rows]

    def inbox(self, task_id, field="type"):
        rows = self.conn.execute("select item from noeta.inbox where task_id = %s order by seq", [task_id])
        return [row["item"].get(field) for row in rows]

    def requests(self):
        return self.conn.execute("select * from noeta.requests").fetchall()
