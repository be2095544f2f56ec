"""What 0.2.0 was the first to store: how it is left in a database, and what must become of it after an upgrade.

Its tasks have a queue of their own, so their workers never meet those of app.py.
"""

from datetime import datetime
from unittest import mock
from zoneinfo import ZoneInfo

import pytest

from noeta_pg import Attachment, TaskEnded
from tests.support import connect, until_async
from tests.support.running import Running, running
from tests.upgrades.app import DAY

QUEUE = "since-0.2"
ADAPTERS = ["langgraph", "openai-agents", "pydantic-ai"]
CANCELLED = [*ADAPTERS, "rewound", "timed-out"]

_OWNER = {"tenant": "acme", "context": {"user": "ana"}, "labels": {"plan": "pro"}}
_MUTEX = {"concurrency": {"key": "mutex", "limit": 1, "hold": True}}
_UNIQUE = {"unique_key": "only"}
#: By task id: the kind, the input and the options.
_TASKS = {
    "owned": ("owned", None, _OWNER),
    "holding": ("gate", None, _MUTEX),
    "held-back": ("scheduled", "next", _MUTEX),
    "unique": ("gate", None, _UNIQUE),
    "timed-out": ("gate", None, {"timeout": DAY.total_seconds()}),
    "in-time": ("gate", None, {"timeout": 30 * DAY.total_seconds()}),
    "typed": ("typed", {"amount": "1.10"}, {}),
    "backing-off": ("order", 2, {}),
    "failed": ("order", 1, {}),
    "rewound": ("rewound", None, _OWNER),
    **{kind: (kind, None, {}) for kind in ("throttled", "restarted", "closed", "patched", "mapped")},
    **{kind: (kind, "Hello.", {}) for kind in ADAPTERS},
}
_RESULTS = {
    "owned": ["owned", "acme", {"user": "ana"}],
    "fork": ["owned", "acme", {"user": "ana"}],
    "holding": 7,
    "held-back": ["next", None],
    "unique": 7,
    "in-time": 7,
    "typed": {"amount": "10.30"},
    "throttled": True,
    "restarted": [1, 7, 2, "unread"],
    "closed": [[["early", 1]], True],
    "patched": [True, 7],
    "mapped": [0, 1, 4, 9, 16],
}
_REPLIES = {
    "rewound": "Look. Hi. later picture",
    **dict.fromkeys(ADAPTERS, "Hello. Hi. Refund it. refund refunded"),
}
_BUSY = "select from noeta.tasks where queue = %s and status in ('ready', 'running') and task_id <> 'held-back'"
#: Errors name files by their whole paths, which are this machine's.
_DROP_FOLDERS = """
update noeta._event set (data, bytes) = (
  select short::jsonb, octet_length(short) from regexp_replace(data::text, '"/[^"]*/', '"', 'g') short
) where data ? 'error' and data::text ~ '"/'
"""


def _running(dsn):
    from tests.upgrades.app_0_2 import app  # The frameworks take seconds to import, and only these tasks need them.

    return running(app, dsn, queue=QUEUE, name="fourth")


async def _at_rest(db):
    await until_async(lambda: not db.execute(_BUSY, [QUEUE]).rowcount)


async def populate(dsn):
    """Whatever can be is sent while no task runs, so that each log comes out the same every time."""
    async with Running(dsn) as client:
        for task_id, (kind, input, options) in _TASKS.items():
            await client.start(kind, input, task_id, QUEUE, options)
        for number in (1, 2):
            await client.signal("restarted", "carried", number)
        await client.say("restarted", "unread")
        await client.signal("closed", "early", 1)
        await client.say("rewound", "Look.", attachments=[Attachment(b"picture", "image/png", "it.png")])
        await client.throttle("monthly", 1, 30 * DAY)
        await client.pause_throttle("paused", 30 * DAY.total_seconds())

        # Half a day from now, so that the two days which pass before `finish` have exactly two runs.
        hour = (datetime.now(ZoneInfo("Asia/Tokyo")) + DAY / 2).hour
        options = {"tenant": "acme", "catch_up": 5, "overlap": "allow"}
        await client.schedule("daily", "scheduled", f"0 {hour} * * *", "Asia/Tokyo", "due", QUEUE, options)
        await client.run_schedule("daily", tenant="acme")

    with connect(dsn) as db, mock.patch("tests.upgrades.app_0_2.OUTAGE", True):
        async with _running(dsn) as run:
            await _at_rest(db)
            assert await run.start("gate", None, "joined", QUEUE, _UNIQUE) == "unique"
            await run.fork("owned", (await run.task("owned")).seq, "fork")
            for task_id in ADAPTERS:
                await run.say(task_id, "Refund it.")
            await run.say("rewound", "Forget this.")
            await _at_rest(db)
            [_, message] = [entry for entry in await run.transcript("rewound") if entry.role == "user"]
            await run.rewind("rewound", message.seq)
            await _at_rest(db)
        db.execute(_DROP_FOLDERS)


def is_in(db):
    return db.execute("select from noeta.tasks where queue = %s", [QUEUE]).rowcount > 0


async def finish(db, dsn, now):
    """Two days have passed, and no worker has run yet."""
    async with Running(dsn) as client:
        acme = client.for_tenant("acme")
        assert {task.task_id for task in await acme.tasks(labels={"plan": "pro"})} == {"owned", "fork", "rewound"}
        assert "owned" in {task.task_id for task in await acme.tasks(labels={"stage": "half"})}
        assert await client.start("gate", None, "joined", QUEUE, _UNIQUE) == "unique"
        with pytest.raises(TaskEnded):
            await client.signal("closed", "late")
        for key in ("monthly", "paused"):
            assert await client.throttle(key, 1, 30 * DAY) > now + 27 * DAY
        keys = {task_id: _key_in_error(db, task_id) for task_id in ("backing-off", "failed")}

    async with _running(dsn) as run:
        await run.retry("failed")
        await run.say("rewound", "later")
        for task_id in ("closed", *ADAPTERS):
            [request] = await run.requests(task_id)
            await run.answer(task_id, request.request_id, "allow")
        await _at_rest(db)
        assert (await run.task("held-back")).status == "ready"
        for task_id in ("owned", "fork", "holding", "unique", "in-time", "typed", "restarted", "patched"):
            await run.signal(task_id, "go", 7)

        results = {**_RESULTS, **{task_id: ["before", key] for task_id, key in keys.items()}}
        assert {task_id: await run.result(task_id) for task_id in results} == results
        assert (await run.task("owned")).published == {"done": 1, "over": True}
        await run.task_once("timed-out", lambda task: task.outcome == "cancelled")
        runs = await run.tasks(labels={"schedule": "daily"})
        assert [await run.result(task.task_id) for task in runs] == [["due", "acme"]] * 3

        for task_id, reply in _REPLIES.items():
            *_, last, end = entries = await run.transcript(task_id)
            assert (last.text, end.data["outcome"]) == (reply, "answered")
            assert [entry.role for entry in entries].count("user") == 2
            await run.cancel(task_id)
        for spent in await run.spent(root_id="rewound"), await run.spent(tenant="acme"):
            assert spent["tokens"] == 3 * 1100  # The turn that was forgotten still counts.
            assert spent["cost"] > 0
        await _at_rest(db)


def _key_in_error(db, task_id):
    errors = "select data #>> '{error,message}' as key from noeta.events where task_id = %s and data ? 'error'"
    [key] = {row["key"] for row in db.execute(errors, [task_id])}
    return key
