"""`make dump`: have real workers leave tasks in every kind of wait, and save the rows as dumps/VERSION.sql.

A dump has no functions or tables: it names its migration, which is frozen once released, and has those.
"""

import asyncio
import json
import re
import socket
import tempfile
import tomllib
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

from noeta_pg import Client, schema
from noeta_pg.embedded._server import TemporaryServer
from noeta_pg.worker._kernel import PROTOCOL
from tests.support import connect, until
from tests.support.processes import Workers
from tests.support.releases import pg_dump
from tests.upgrades import app, state_0_2

HERE = Path(__file__).parent

WAITING = ["message", "approval", "question", "signal", "children", "timer", "several", "long"]
WAITING += [f"agent-{name}" for name in ("approval", "question", "children", "signal", "timer", "chat", "schedule")]
_KEPT = {"kept": True, "wait": {"on": "input"}}
_GROUP = {
    "children": [{"task_id": "member", "kind": "signal", "group": "all"}],
    "wait": {"on": "group", "ids": ["all"], "only": True},
}
_BUSY = """
select from noeta._task where status = 'ready' and queue in ('default', 'sealed')
  or status = 'running' and (kind !~ 'effect|repeatable' or coalesce(in_flight::text, '') !~ '"(pay|read)"')
"""
#: An absolute path, or a worker's default name.
_OF_THIS_MACHINE = re.compile(rf"""(?<=[\s"'])/[\w.-]+/\S*|{re.escape(socket.gethostname())}:\d+:""")


def populate(dsn, folder):
    # This comes first, since its worker would sweep the claims that lapse below. The caller may have a loop running.
    with ThreadPoolExecutor() as thread:
        thread.submit(asyncio.run, state_0_2.populate(dsn)).result()

    (folder / app.HANG).touch()
    with Client(dsn) as client, connect(dsn) as db:
        for kind in WAITING:
            client.start(kind, "Hello." if kind.startswith("agent") else None, kind)
        client.start("waiter", _GROUP, "group")
        client.start("waiter", {"wait": {"on": "input"}}, "input")
        client.start("waiter", {"wait": {"on": "input"}, "alarm": True}, "named-timer")
        client.start("echo", "on time", "start-at", options={"start_at": (datetime.now(UTC) + app.DAY).isoformat()})
        client.start("echo", "naïve\t\\ 🌱", "ended", options={"labels": {"title": "Over"}})
        client.start("echo", "ready", "ready", "unserved", {"priority": 3, "concurrency": {"key": "k", "limit": 1}})
        client.start("signal", None, "cancelled")
        client.start("message", None, "woken")
        # These have their workers killed. Those in queue "sealed" are then swept, and claimed if that stops them.
        for agent in ("", "agent-"):
            client.start(f"{agent}effect", "Pay." if agent else None, f"{agent}stopped", "sealed")
            client.start(f"{agent}effect", "Pay." if agent else None, f"{agent}lapsed-effect")
            client.start(f"{agent}repeatable", "Read." if agent else None, f"{agent}lapsed")
        client.start("waiter", _KEPT, "kept-lost", "sealed")
        client.start("waiter", _KEPT, "kept-lapsed")

        with Workers(HERE / "app.py", dsn, folder, lease=3) as workers:
            first, second = workers.start(queue="sealed", name="first"), workers.start(name="second")
            until(lambda: not db.execute(_BUSY).rowcount, timeout=60)
            first.sigkill()
            held = "select from noeta.sweep(), noeta.tasks where holder = 'first'"
            until(lambda: not db.execute(held).rowcount)
            claim = "select noeta.claim('third', 'sealed', 10, kinds => '{effect,agent-effect}', options => %s)"
            db.execute(claim, [json.dumps({"protocol": PROTOCOL})])
            second.sigkill()
        client.cancel("cancelled")
        client.say("woken", "unread")
        until(lambda: not db.execute("select from noeta.tasks where lease_until > now()").rowcount)


def dump(server, dsn):
    """It leaves out the tables that an install fills."""
    text = pg_dump(server, dsn, "--data-only", "--schema=noeta", "--exclude-table=noeta._(migration|secret)")
    rows = text[text.index("COPY ") : text.rindex("\\.\n") + 3]
    assert not (found := _OF_THIS_MACHINE.findall(rows)), f"a dump is committed, so it must not have {found}"
    kept = [line for line in rows.split("\n") if line and not line.startswith("--")]
    return "\n".join([f"-- Migration {schema._latest()}. Written by `make dump`.", "\\encoding utf8", *kept, ""])


if __name__ == "__main__":
    version = tomllib.loads((HERE.parent.parent / "pyproject.toml").read_text())["project"]["version"]
    with TemporaryServer({"timezone": "UTC"}) as server, tempfile.TemporaryDirectory() as scratch:
        schema.install(server.dsn)
        populate(server.dsn, Path(scratch))
        (HERE / "dumps" / f"{version}.sql").write_text(dump(server, server.dsn), encoding="utf-8")
    print(f"Wrote tests/upgrades/dumps/{version}.sql")
