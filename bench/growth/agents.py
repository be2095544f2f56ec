"""What an agent's step costs, and 1,000 agents streaming at once on one worker. The model is scripted."""

import asyncio
import statistics
import time

from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from noeta_pg import App
from noeta_pg.agent import Agent

STEPS, TURNS = 10, 50
AGENTS, TOKENS, TOKEN_SECONDS = 1000, 60, 0.5


async def call_the_tool(messages, info):
    yield {0: DeltaToolCall("nothing", "{}")} if len(messages) < 2 * STEPS else "Done."


async def talk(messages, info):
    for _ in range(TOKENS):
        await asyncio.sleep(TOKEN_SECONDS)
        yield f"{time.time():.3f} "


async def nothing() -> str:
    return "ok"


app = App()
app.add(Agent("stepper", model=FunctionModel(stream_function=call_the_tool), tools=[nothing], one_shot=True))
app.add(Agent("talker", model=FunctionModel(stream_function=talk), one_shot=True))

# From the first model call to the last, which is STEPS times a model call and a tool call.
_SPAN = """
select date_part('epoch', max(at) - min(at)) from noeta.events where type = 'ModelCalled' group by task_id
"""
_COMMITS = """
select count(distinct e.xmin::text) from noeta._event e
where e.seq > 3 and e.seq <= (select max(seq) from noeta.events where type = 'ModelCalled')
"""


def agents(rig):
    with rig.workers(app=__name__, concurrency=AGENTS) as [worker]:
        for _ in range(TURNS):
            rig.until(rig.start("stepper", 1, input="go"), "ended")
        figures = {
            "ms a step": statistics.median(span for (span,) in rig.db.execute(_SPAN)) / STEPS * 1000,
            "commits a step, each of one round trip": rig.value(_COMMITS) / TURNS / STEPS,
        }

        since, cpu = time.time(), sum(worker.cpu_times()[:2])
        ids = rig.start("talker", AGENTS, input="go")
        time.sleep(TOKENS * TOKEN_SECONDS / 3)
        figures["agents streaming at once"] = rig.value("select count(*) from noeta.tasks where status = 'running'")
        lags = []
        for entry in rig.client.watch_transcript(ids[AGENTS // 2]):
            if entry.role == "live" and entry.text:
                lags.append(time.time() - float(entry.text.split()[-1]))
                memory = worker.memory_info().rss
        seconds = rig.seconds_to_end(ids, since)
        return figures | {
            f"seconds for all to finish, where the model takes {TOKENS * TOKEN_SECONDS:g}": seconds,
            "from a token to its watcher, median ms": statistics.median(lags[1:]) * 1000,
            "the worker's CPU, % of a core": (sum(worker.cpu_times()[:2]) - cpu) / seconds * 100,
            "the worker's memory, MB": memory / 1e6,
        }
