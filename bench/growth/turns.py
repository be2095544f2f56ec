"""Turn 1,000 of a conversation costs what turn 10 did: to take, to follow, and to load in a page."""

import statistics
import time

from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from bench.growth.compaction import TEXT, idle
from noeta_pg import App, AsyncClient, Attachment, Worker
from noeta_pg.agent import Agent, tool
from noeta_pg.agent.plugins import Budget, Compaction

# The conversation grows and is cut back several times in this many turns.
SAMPLE = 50
FILE = Attachment(bytes(50_000), "image/png")


@tool(retry_safe=True)
async def look_up(ctx):
    return ctx.deps["tenant"]


async def reply(messages, info):
    yield TEXT if messages[-1].parts[-1].part_kind == "tool-return" else {0: DeltaToolCall("look_up", "{}")}


async def summarise(messages, info):
    yield TEXT


async def deps(ctx):
    return {"tenant": ctx.tenant}


async def turns(rig):
    """Medians over 50 turns from each one on. A turn has a file, two model calls and a tool call, under two budgets."""
    budgets = [Budget(tokens=10**12), Budget(tokens=10**12, scope="tenant", per="month")]
    compaction = Compaction(2000, model=FunctionModel(stream_function=summarise))
    app, model = App(), FunctionModel(stream_function=reply)
    agent = app.add(Agent("talker", model=model, tools=[look_up], deps=deps, plugins=[*budgets, compaction]))

    async def turn():
        began = time.perf_counter()
        *_, end = [event async for event in client.watch_turn("t", await client.say("t", TEXT, attachments=[FILE]))]
        ended = time.perf_counter()
        assert end.data["outcome"] == "answered"
        await client.transcript("t", last=20, pending=True)
        read = time.perf_counter()
        await idle(client)
        return ended - began, read - ended

    figures, taken = {}, 0
    async with Worker(app, rig.dsn), AsyncClient(rig.dsn) as client:
        await client.start(agent, task_id="t", options={"tenant": "acme"})
        for first in (10, 1000):
            times = [await turn() for _ in range(taken, first - 1 + SAMPLE)][-SAMPLE:]
            taken = first - 1 + SAMPLE
            figures[f"from say to the end of turn {first:,}, ms"] = statistics.median(t for t, _ in times) * 1000
            figures[f"the last page at turn {first:,}, ms"] = statistics.median(t for _, t in times) * 1000
    return figures
