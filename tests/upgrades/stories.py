"""Tasks that 0.1.0 begins and today's code finishes. Both run this file, so it may use only what 0.1.0 had.

To add a story, write a workflow and put `@story(...)` on it, or call `tell` for an agent. A story has rounds of
deliveries. Each is sent in one transaction, once every task is at rest, and the first shares the start's. There is one
task for each round after which the upgrade can come, and every one must end as it does on 0.1.0 alone.
"""

import asyncio
import contextlib
import json
from dataclasses import dataclass
from pathlib import Path

import pydantic
from pydantic_ai import Agent as PydanticAgent
from pydantic_ai import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from noeta_pg import App, ChildFailed, StepFailed, WaitTimeout, current_step
from noeta_pg.agent import Agent, tool
from noeta_pg.pydantic_ai import DurableAgent
from tests.support.scripted import Scripted, call

#: While a worker's folder has this file, a step named "hang" never ends.
HANG = "hang-until-the-upgrade"

app = App()
STORIES = {}


@dataclass
class Story:
    rounds: tuple
    input: object
    ends: object


@dataclass
class Cancelled:
    """In place of a result: the task is cancelled, and these of its steps have results."""

    steps: list


def tell(handler, *rounds, ends, input=None):
    STORIES[handler.kind] = Story(rounds, input, ends)


def story(*rounds, ends):
    def add(function):
        tell(workflow := app.workflow(function), *rounds, ends=ends)
        return workflow

    return add


# A delivery is a query with one parameter, the task's id.


def signal(name, data=None):
    return f"select noeta.signal(%s, '{name}', '{json.dumps(data)}')"


def say(text):
    return f"select noeta.say(%s, '{text}')"


def answer(decision):
    return f"select noeta.answer(task_id, request_id, '{decision}') from noeta.requests where task_id = %s"


CANCEL = "select noeta.cancel(%s)"
NOTHING, BEGIN, END = [], [signal("begin")], [signal("end")]


def same(value):
    return value


async def hang():
    if Path(HANG).exists():
        await asyncio.Event().wait()


# Signals of several names that come before anything listens


@story(NOTHING, [signal("reject"), signal("approve"), *BEGIN], END, ends="approve")
async def early_race(ctx):
    await ctx.signal("begin")
    await ctx.step("prepare", same, 1)
    listeners = {name: asyncio.ensure_future(ctx.signal(name)) for name in ("approve", "reject")}
    await asyncio.wait(listeners.values(), return_when=asyncio.FIRST_COMPLETED)
    winner = next(name for name, listener in listeners.items() if listener.done())
    await ctx.step(winner, same, 2)
    await ctx.signal("end")
    return winner


@story([*(signal("greet", name) for name in "abc"), signal("exit")], END, ends=[])
async def early_greetings(ctx):
    await ctx.step("prepare", same, 1)
    greeted = []

    async def listen():
        while True:
            greeted.append(await ctx.step("greet", same, await ctx.signal("greet")))

    listener = asyncio.create_task(listen())
    await ctx.signal("exit")
    listener.cancel()
    seen = await ctx.step(f"greeted {len(greeted)}", same, greeted)
    await ctx.signal("end")
    return seen


@story([signal("c"), say("b"), signal("a")], END, ends=["a", "b", "c"])
async def early_order(ctx):
    await ctx.step("prepare", same, 1)
    order = []

    async def listen(name, wait):
        await wait
        order.append(name)

    await asyncio.gather(listen("a", ctx.signal("a")), listen("b", ctx.message()), listen("c", ctx.signal("c")))
    await ctx.step("".join(order), same, 2)
    await ctx.signal("end")
    return order


# Time


@story(NOTHING, BEGIN, END, ends=["timeout", "timeout_at", "wait_for", "signal", 0.0])
async def clocks(ctx):
    await ctx.signal("begin")
    loop, passed = asyncio.get_running_loop(), []
    began = loop.time()
    await asyncio.sleep(0.02)
    for name, limit in (
        ("timeout", lambda: asyncio.timeout(0.02)),
        (
            "timeout_at",
            lambda: asyncio.timeout_at(loop.time() + 0.02),
        ),
    ):
        try:
            async with limit():
                await ctx.signal("never")
        except TimeoutError:
            passed.append(name)
    try:
        await asyncio.wait_for(ctx.signal("never"), 0.02)
    except TimeoutError:
        passed.append("wait_for")
    try:
        await ctx.signal("never", timeout=0.02)
    except WaitTimeout:
        passed.append("signal")
    await ctx.step("late" if loop.time() > began else "no time has passed", same, 1)
    async with asyncio.timeout_at(loop.time() + 3600):
        await ctx.signal("end")
    return [*passed, loop.time() - began]


# Async generators


@story(NOTHING, BEGIN, END, ends=[0, 1, "closed"])
async def generators(ctx):
    async def pages(name):
        try:
            for number in range(5):
                yield await ctx.step("page", same, number)
        finally:
            seen.append(await ctx.step("close", same, name))

    await ctx.signal("begin")
    seen = []
    async for page in pages("abandoned"):
        seen.append(page)
        if page == 1:
            break
    await ctx.step("between", same, 1)
    async with contextlib.aclosing(pages("closed")) as second:
        async for _ in second:
            break
    await ctx.signal("end")
    return seen


# Steps' errors


def raise_group():
    raise ExceptionGroup("several", [ValueError("one"), KeyError("two")])


def raise_invalid():
    pydantic.TypeAdapter(int).validate_python("many")


def fail_once():
    if current_step().attempt == 1:
        raise ConnectionError("refused")
    return "second attempt"


@story(NOTHING, BEGIN, END, ends=["ExceptionGroup", "ValidationError", "ValueError", "second attempt"])
async def errors(ctx):
    await ctx.signal("begin")
    caught = []
    for function in (raise_group, raise_invalid):
        try:
            await ctx.step(function.__name__, function)
        except (ExceptionGroup, pydantic.ValidationError):
            caught.append(await ctx.step("as itself", same, "as itself"))
        except StepFailed as failure:
            caught.append(await ctx.step("as StepFailed", same, failure.error["type"]))
    try:
        await ctx.step("invalid again", raise_invalid)
    except ValueError:
        caught.append("ValueError")
    caught.append(await ctx.step("flaky", fail_once, retries=1, backoff=0.01))
    await ctx.signal("end")
    return caught


# Calls that share a name, and children


@story(NOTHING, BEGIN, END, ends=[[1, 2, 3], ["x", "y"]])
async def namesakes(ctx):
    await ctx.signal("begin")
    together = await asyncio.gather(*(ctx.step("price", same, number) for number in (1, 2, 3)))
    in_turn = [await ctx.transaction("book", lambda conn, name: name, name) for name in "xy"]
    await ctx.signal("end")
    return [together, in_turn]


@app.workflow
async def invert(ctx, number):
    return 1 / number


@story(NOTHING, BEGIN, [answer("allow")], ends=[[0.5, 0.25], "failed", True])
async def family(ctx):
    children = [await ctx.spawn(invert, number) for number in (2, 4, 0)]
    await ctx.signal("begin")
    results = await ctx.join(children[:2])
    try:
        await ctx.join(children[2])
    except ChildFailed as failure:
        return [results, failure.outcome, await ctx.approve("Carry on?")]


# Clean-up after a cancel. The upgrade comes before the cancel, or in the middle of the clean-up.


@story(NOTHING, [CANCEL], ends=Cancelled(["book", "refund", "hang", "release"]))
async def clean_up(ctx):
    await ctx.step("book", same, 1)
    try:
        await ctx.signal("never")
    finally:
        await ctx.step("refund", same, 2)
        with contextlib.suppress(StepFailed):
            await ctx.step("refuse", raise_invalid)
        await ctx.step("hang", hang, retry_safe=True)
        await ctx.step("release", same, 3)


# Agents, with an approval open


def look_then_pay(messages, info):
    results = [part.model_response_str() for message in messages[2::2] for part in message.parts]
    if len(results) < 3:
        name, arguments = [("look", {}), ("pay", {"to": "Ada", "memo": "tea"}), ("pay", {"to": "Bo"})][len(results)]
        return ModelResponse([ToolCallPart(name, arguments, f"call-{len(results)}")])
    return ModelResponse([TextPart(" / ".join(results))])


teller = PydanticAgent(FunctionModel(look_then_pay), name="teller")


@teller.tool_plain
def look() -> dict:
    return {"balance": 100, "id": 7}


@teller.tool_plain(requires_approval=True)
def pay(to: str, memo: str = "", amount: int = 80) -> str:
    return f"paid {amount} to {to}"


tell(
    app.add(DurableAgent(teller, retry_safe=["look"])),
    NOTHING,
    [answer("allow")],
    [answer("deny")],
    input="Pay them.",
    ends='{"id":7,"balance":100} / paid 80 to Ada / Denied.',
)


@tool(approval=True)
def refund(order: int, amount: int = 80) -> str:
    return f"refunded {amount} for {order}"


def results(saw):
    return " / ".join(text for role, text in saw if role == "result")


script = Scripted(call("refund", order=1), call("refund", order=2), results)
tell(
    app.add(Agent("clerk", model=script, tools=[refund], one_shot=True)),
    NOTHING,
    [answer("allow")],
    [answer("allow")],
    input="Refund them.",
    ends="refunded 80 for 1 / refunded 80 for 2",
)
