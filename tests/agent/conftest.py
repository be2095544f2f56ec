"""`converse(model, **options)` gives a `Conversation`: one task of an agent, on a worker in the test's own loop."""

import os
from contextlib import AsyncExitStack

import pytest

from noeta_pg import App, AsyncClient
from noeta_pg.agent import Agent
from tests.support import until_async
from tests.support.clock import ShiftedClock
from tests.support.running import running


class Conversation:
    def __init__(self, run, task_id):
        self.run = run
        self.task_id = task_id

    async def say(self, message, timing="next_turn", **options):
        await self.run.say(self.task_id, message, timing, **options)

    async def stop(self):
        await self.run.cancel(self.task_id, turn_only=True)

    async def turns(self, count=1):
        """How the turns ended, once there are `count`."""
        return await self.run.logged(self.task_id, "TurnEnded", count)

    async def rests(self):
        """The task, once it waits with nothing unread."""
        return await self.run.task_once(
            self.task_id, lambda task: task.status == "waiting" and task.inbox_read_seq == task.inbox_seq
        )

    async def request(self):
        """The first open request in the task's tree, once there is one."""
        return (await self.run.requests(tree=self.task_id))[0]

    async def answer(self, decision=None, **options):
        request = await self.request()
        await self.run.answer(request.task_id, request.request_id, decision, **options)
        return request

    async def entries(self, *roles):
        return [entry for entry in await self.run.transcript(self.task_id) if entry.role in roles]

    async def texts(self, *roles):
        return [entry.text for entry in await self.entries(*roles)]

    async def outcomes(self):
        return [entry.data["outcome"] for entry in await self.entries("tool")]

    async def signal(self, name, data=None):
        await self.run.signal(self.task_id, name, data)

    async def endings(self, count=1):
        """Each turn's error code, or else its outcome, once there are `count`."""
        return [turn["error"]["code"] if turn["error"] else turn["outcome"] for turn in await self.turns(count)]

    async def open_requests(self):
        """The ids of those open in the task's tree, once it rests."""
        await self.rests()
        return sorted(request.request_id for request in await AsyncClient.requests(self.run, tree=self.task_id))

    async def count(self, type):
        return (await self.run.types(self.task_id)).count(type)

    async def shows_live(self, text):
        async def check():
            return await self.texts("live") == [text]

        await until_async(check)


@pytest.fixture
def crash(db):
    """Once a condition holds, let the lease lapse under the worker."""
    clock = ShiftedClock(db)

    async def crash(condition, hours=1):
        await until_async(condition)
        clock.jump(hours=hours)

    return crash


@pytest.fixture
def tables_with(db):
    """The kernel's tables that have a text anywhere in them."""

    def tables_with(text):
        tables = [row["tablename"] for row in db.execute("select tablename from pg_tables where schemaname = 'noeta'")]
        query = "select from noeta.{} t where strpos(to_jsonb(t)::text, %s) > 0"
        return [table for table in tables if db.execute(query.format(table), [text]).rowcount]

    return tables_with


@pytest.fixture
async def serve(monkeypatch):
    """The developer's own keys, endpoints and proxies are out of reach."""
    for name in [name for name in os.environ if name.startswith(("OPENAI_", "ANTHROPIC_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("no_proxy", "*")
    async with AsyncExitStack() as stack:
        yield lambda provider, *script: stack.enter_async_context(provider(*script))


@pytest.fixture
async def converse(dsn):
    async with AsyncExitStack() as stack:

        async def start(model, input="hello", *, task_id="t", options=None, worker=None, **settings):
            app = App()
            agent = app.add(Agent(f"agent-{task_id}", model=model, **settings))
            run = await stack.enter_async_context(running(app, dsn, **worker or {}))
            return Conversation(run, await run.start(agent, input, task_id, options=options))

        yield start
