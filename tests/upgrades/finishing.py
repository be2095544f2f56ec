"""Restore what populate.py made, and bring every task to the end that it should have."""

import re
from pathlib import Path
from unittest import mock

from noeta_pg import schema
from tests.support import connect, psql, until_async
from tests.support.clock import ShiftedClock
from tests.support.running import running
from tests.upgrades import state_0_2
from tests.upgrades.app import DAY, app

DUMPS = sorted(Path(__file__).parent.glob("dumps/*.sql"), key=lambda path: [*map(int, re.findall(r"\d+", path.stem))])

RESULTS = {
    "message": "later",
    "approval": True,
    "question": "blue",
    "signal": 7,
    "children": ["early", 7],
    "timer": "slept",
    "several": [7, True, "later"],
    "long": [14, 7],
    "group": ["ChildEnded"],
    "input": ["Say"],
    "named-timer": ["TimerFired"],
    "start-at": "on time",
    "ended": "naïve\t\\ 🌱",
    "ready": "ready",
    "woken": "unread",
    "stopped": "supplied",
    "lapsed-effect": "supplied",
    "lapsed": "done",
    "kept-lost": ["lost"],
    "kept-lapsed": ["lost"],
    "agent-approval": "refunded",
    "agent-question": '[{"question":"Which colour?","other":"blue"}]',
    "agent-children": "refunded",
    "agent-signal": "heard",
    "agent-timer": "slept",
    "agent-stopped": "supplied",
    "agent-lapsed-effect": "supplied",
    "agent-lapsed": "done",
}
#: Conversations never end by themselves. Each is cancelled once it has said this.
REPLIES = {"agent-chat": "Hello. later", "agent-schedule": "Wake up."}


def restore(server, dsn, dump):
    """Make the database as the dump's release left it, with only the migrations that it knew."""
    version = int(re.match(r"-- Migration (\d+)", dump)[1])
    with mock.patch.object(schema, "_migrations", return_value=schema._migrations()[:version]):
        schema.install(dsn)
    psql(server, dsn, stdin=dump)


async def finish(dsn, as_role=None):
    """`as_role` is the DSN for the worker and the client, if that is not the owner's."""
    with connect(dsn) as db:
        assert db.execute("select * from noeta.check()").fetchall() == []
        clock = ShiftedClock(db)
        clock.jump_to(db.execute("select max(at) as at from noeta.events").fetchone()["at"] + 2 * DAY)
        db.execute("alter function noeta._now security definer")  # For other roles: this clock reads a table.

        cancelled = [*REPLIES, "cancelled"]
        if state_0_2.is_in(db):
            await state_0_2.finish(db, as_role or dsn, clock.now())
            cancelled += state_0_2.CANCELLED

        async with running(app, as_role or dsn, queue=["default", "sealed", "unserved"]) as run:
            for task in await run.tasks(status="waiting"):
                if task.kind in ("signal", "several", "long", "agent-signal"):
                    await run.signal(task.task_id, "go", 7)
            for task_id in ("message", "several", "input", "agent-chat"):
                await run.say(task_id, "later")
            for request in await run.requests():
                answer = {"decision": "allow"} if request.kind == "approval" else {"data": "blue"}
                await run.answer(request.task_id, request.request_id, **answer)
            for task_id in ("stopped", "lapsed-effect", "agent-stopped", "agent-lapsed-effect"):
                await run.stopped(task_id)
                await run.resume(task_id, "result", "supplied")

            assert {task_id: await run.result(task_id) for task_id in RESULTS} == RESULTS
            said = "select from noeta.transcript(%s) where role = 'assistant' and strpos(text, %s) > 0"
            for reply in REPLIES.items():
                await until_async(lambda reply=reply: db.execute(said, reply).rowcount)
                await run.cancel(reply[0])
            await until_async(lambda: not db.execute("select from noeta.tasks where status <> 'ended'").rowcount)

        clock.jump(hours=1)  # It sweeps, which clears spent renewals and live text.
        others = db.execute("select task_id, outcome from noeta.tasks where outcome <> 'completed'")
        assert {row["task_id"]: row["outcome"] for row in others} == dict.fromkeys(cancelled, "cancelled")
        assert db.execute("select * from noeta.check()").fetchall() == []
