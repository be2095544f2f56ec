"""With Compaction, an agent resumes as fast after 10,000 messages as after 1,000."""

import asyncio
import statistics
import time

import psycopg
from pydantic_ai.models.function import FunctionModel

from noeta_pg import App, AsyncClient, Worker
from noeta_pg.agent import Agent
from noeta_pg.agent.plugins import Compaction

TEXT = "A sentence of some length, such as people and models write. " * 4

# The conversation grows and is cut back about every 60 turns. This many turns cover the whole of that, twice over.
SAMPLE = 150


async def compaction(rig):
    """The mean snapshot, and the median time from `say` to the model's call, over the turns up to each length."""
    called_at, dsn = [], rig.dsn

    async def reply(messages, info):
        called_at.append(time.perf_counter())
        yield TEXT

    async def summarise(messages, info):
        yield TEXT

    app = App()
    compaction = Compaction(10_000, model=FunctionModel(stream_function=summarise))
    agent = app.add(Agent("talker", model=FunctionModel(stream_function=reply), plugins=[compaction]))

    figures, turns = {}, 0
    async with Worker(app, dsn), AsyncClient(dsn) as client:
        await client.start(agent, task_id="t")
        for messages in (1_000, 10_000):
            unmeasured = messages // 2 - SAMPLE - turns
            await client.deliver_many([{"task_id": "t", "item": {"type": "Say", "message": TEXT}}] * unmeasured)
            times, sizes = [], []
            for _ in range(SAMPLE):
                await idle(client)
                sizes.append(snapshot_bytes(dsn))
                said_at = time.perf_counter()
                await client.say("t", TEXT)
                await idle(client)
                times.append(called_at[-1] - said_at)
            turns = len(called_at)
            assert turns == messages // 2
            figures[f"resume at {messages:,} messages, ms"] = statistics.median(times) * 1000
            figures[f"snapshot at {messages:,} messages, kB"] = statistics.mean(sizes) / 1000
    return figures


async def idle(client):
    while (task := await client.task("t")).status != "waiting" or task.holder:
        await asyncio.sleep(0.02)


def snapshot_bytes(dsn):
    with psycopg.connect(dsn) as db:
        return db.execute("select octet_length(state::text) from noeta._snapshot").fetchone()[0]
