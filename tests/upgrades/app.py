"""The code of the tasks in dumps/. Their logs replay on it, so add to it and change nothing."""

import asyncio
from datetime import timedelta
from pathlib import Path

from noeta_pg import App, Event, Handler
from noeta_pg.agent import Agent, Park, tool
from noeta_pg.agent.plugins import AskUser, Compaction, Schedule, Subagents
from tests.support.scripted import Scripted, call

DAY = timedelta(days=1)
#: While a worker's folder has this file, its slow steps never end.
HANG = "hang-until-killed"

app = App()


async def slow():
    if Path(HANG).exists():
        await asyncio.Event().wait()
    return "done"


@app.workflow
async def echo(ctx, text):
    return text


@app.workflow
async def message(ctx):
    return await ctx.message()


@app.workflow
async def approval(ctx):
    return await ctx.approve("Go ahead?")


@app.workflow
async def question(ctx):
    return await ctx.ask("Which colour?", ["red", "blue"])


@app.workflow
async def signal(ctx):
    return await ctx.signal("go")


@app.workflow
async def children(ctx):
    return await ctx.join([await ctx.spawn(echo, "early"), await ctx.spawn(signal)])


@app.workflow
async def timer(ctx):
    await ctx.sleep(DAY)
    return "slept"


@app.workflow
async def several(ctx):
    return await asyncio.gather(ctx.signal("go", timeout=30 * DAY), ctx.approve("Both?"), ctx.message())


@app.workflow
async def long(ctx):
    total = sum([await ctx.step("square", pow, number, 2) for number in range(4)])
    return [total, await ctx.signal("go")]


long.snapshot_every = 5


@app.workflow
async def effect(ctx):
    return await ctx.step("pay", slow)


@app.workflow
async def repeatable(ctx):
    return await ctx.step("read", slow, retry_safe=True)


@app.workflow
async def failing(ctx):
    await ctx.notify("About to fail.")
    await ctx.transaction("nothing", lambda conn: None)
    await ctx.step("parse", int, "many", retries=1, backoff=0.01)


@app.workflow
async def bereaved(ctx):
    await ctx.join(await ctx.spawn(failing))


class Waiter(Handler):
    """Waits as its input says, until an item meets the wait. The result has that item's type."""

    kind = "waiter"

    def initial(self):
        return {"patch": None, "waited": False, "took": []}

    def fold(self, state, event):
        if event.type == "TaskCreated":
            state["patch"] = event.data["input"]
        elif event.type == "Waited":
            state["waited"] = True
        elif event.type == "InputTaken":
            state["took"] += [item["type"] for item in event.data["items"]]
        return state

    async def step(self, state, claim):
        if state["waited"]:
            await claim.append(end={"outcome": "completed", "result": ["lost"] if claim.kept_lost else state["took"]})
            return
        patch = dict(state["patch"])
        if patch.pop("kept", False):
            claim.keep()
        if patch.pop("alarm", False):
            patch["timers"] = [{"name": "alarm", "at": (claim.now() + DAY).isoformat()}]
        await claim.append(Event("Waited", {}), **patch)


app.add(Waiter())


@tool(approval="Refund it?")
def refund() -> str:
    return "refunded"


@tool
async def pay() -> str:
    return await slow()


@tool(retry_safe=True)
async def read() -> str:
    return await slow()


@tool(retry_safe=True, resume=lambda input, ctx, outcome: "heard")
def listen():
    return Park("signal", ["go"])


@tool(retry_safe=True, resume=lambda input, ctx, outcome: "slept")
def nap():
    return Park("timer", timeout=DAY)


def last_words(saw):
    return saw[-1][1]


def calling(kind, first, plugins=()):
    """An agent that makes one call, and ends with its result."""
    tools = [refund, pay, read, listen, nap]
    return Agent(kind, model=Scripted(first, last_words), tools=tools, plugins=plugins, one_shot=True)


refunder = calling("agent-approval", call("refund"))
chat = Agent(
    "agent-chat",
    model=Scripted(lambda saw: " ".join(text for role, text in saw if role == "user")),
    plugins=[Compaction()],
)
chat.snapshot_every = 2
wake_up = call("ScheduleWakeup", delay_seconds=DAY.total_seconds(), prompt="Wake up.")
for agent in [
    refunder,
    chat,
    calling("agent-question", call("AskUserQuestion", questions=[{"question": "Which colour?"}]), [AskUser()]),
    calling("agent-children", call("Agent", prompt="Refund it."), [Subagents([refunder])]),
    Agent("agent-failing", model=Scripted(ValueError("no")), one_shot=True),
    calling("agent-signal", call("listen")),
    calling("agent-timer", call("nap")),
    calling("agent-effect", call("pay")),
    calling("agent-repeatable", call("read")),
    Agent("agent-schedule", model=Scripted(wake_up, "Later.", last_words), plugins=[Schedule()]),
]:
    app.add(agent)
