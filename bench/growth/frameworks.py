"""What a turn takes and stores as a conversation grows, for the built-in agent and for each adapter."""

import statistics
import time

from bench.growth.compaction import idle
from noeta_pg import App, AsyncClient, Worker
from tests.frameworks import rig as runtimes
from tests.frameworks.rig import Call, Model, Spec, Tool

SAMPLE = 9
TEXT = "The kettle that I ordered last week leaks at the base. " * 4
LOGGED = "select sum(octet_length(data::text))::int8 from noeta.events"
SNAPSHOTS = "select coalesce(sum(octet_length(state::text)), 0)::int8 from noeta._snapshot"


async def look_up(order: int):
    return "shipped"


async def frameworks(rig, marks=(10, 100, 300)):
    """Medians over the 9 turns up to each mark. A turn has two model calls and a tool call, and nothing is compacted.

    The model takes no time, but is sent the whole conversation at each call. Bytes are those of JSON, uncompressed.
    """
    figures = {}
    for name in runtimes.names():
        runtime = runtimes.load(name)
        for label, value in (await _converse(rig, runtime, marks)).items():
            figures[f"{runtime.TITLE}: {label}"] = value
    return figures


async def _converse(rig, runtime, marks):
    app, model = App(), Model(lambda seen: TEXT if seen[-1].role == "result" else Call("look_up", {"order": 7}))
    agent = app.add(runtime.build(Spec("talker", model, [Tool(look_up, retry_safe=True)])))

    async def turn():
        began = time.perf_counter()
        *_, end = [event async for event in client.watch_turn("t", await client.say("t", TEXT))]
        seconds = time.perf_counter() - began
        assert end.data["outcome"] == "answered", end
        await idle(client)
        model.saw.clear()
        return seconds

    figures, taken = {}, 0
    async with Worker(app, rig.dsn), AsyncClient(rig.dsn) as client:
        await client.start(agent, task_id="t")
        for mark in marks:
            for _ in range(taken, mark - SAMPLE):
                await turn()
            before, taken = rig.value(LOGGED), mark
            times = [await turn() for _ in range(SAMPLE)]
            figures[f"from say to the end of turn {mark:,}, ms"] = statistics.median(times) * 1000
            figures[f"logged by turn {mark:,} alone, bytes"] = (rig.value(LOGGED) - before) // SAMPLE
            figures[f"log and snapshot after turn {mark:,}, kB"] = (rig.value(LOGGED) + rig.value(SNAPSHOTS)) / 1000
        await client.purge("t")
    return figures
