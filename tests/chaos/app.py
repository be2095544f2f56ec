"""Workflows, a handler and agents, which between them use every kind of wait."""

import asyncio
import contextlib
import json
from datetime import timedelta

from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from noeta_pg import App, ChildFailed, Event, Handler, NoSuchTask, Retry, WaitTimeout, current_step
from noeta_pg.agent import Agent, tool
from noeta_pg.agent.plugins import Schedule, Shell, Subagents
from tests.chaos import ledger
from tests.chaos.tales.limits import PER, RATE

app = App()


async def effect():
    """It dawdles on both sides, so that faults find it in flight."""
    step = current_step()
    await asyncio.sleep(0.02)
    ledger.record(step.task_id, step.name, step.epoch)
    await asyncio.sleep(0.02)


async def book(conn, task_id):
    await conn.execute("insert into booked values (%s)", [task_id])
    await asyncio.sleep(0.02)


@app.workflow
async def order(ctx, lines):
    await ctx.step("reserve", effect)
    await ctx.spawn(lookout)
    got = []
    for _ in range(lines):
        got.append(await ctx.signal("line"))
        await ctx.step("price", asyncio.sleep, 0.01, retry_safe=True)
    await ctx.transaction("book", book, ctx.task_id)
    if await ctx.approve("Pay?"):
        await ctx.step("pay", effect)
    with contextlib.suppress(ChildFailed):
        await ctx.join([await ctx.spawn(parcel, unattended=n == 0) for n in range(3)])
    return got


@app.workflow
async def parcel(ctx):
    await asyncio.gather(ctx.sleep(0.2), ctx.step("ship", effect))
    with contextlib.suppress(WaitTimeout):
        await ctx.signal("never sent", timeout=0.1)


@app.workflow
async def lookout(ctx, below=1):
    """Only its parent's end can end it."""
    if below:
        await ctx.spawn(lookout, below - 1)
    await ctx.message()


@app.workflow
async def till(ctx, got):
    """Restarts after every fifth signal, replies to calls, and closes while its sender is still sending."""
    for _ in range(5):
        got = [*got, await ctx.signal("coin")]
    if len(got) < 15:
        await ctx.restart(got)
    call = await ctx.next_call("count")
    await call.reply(len(got))
    return got + [data for _, data in await ctx.close_inbox()]


def bank():
    if not ledger.is_open(current_step().task_id):
        raise ValueError("the bank is shut")


@app.workflow
async def refund(ctx, lines):
    """It fails until the bank is open, with signals both used and unread, and is then retried and forked."""
    got = [await ctx.signal("line")]
    await ctx.step("reserve", effect)
    await ctx.step("bank", bank, retry_safe=True)
    got += [await ctx.signal("line") for _ in range(lines - 1)]
    await ctx.step("repay", effect)
    return got


@app.workflow
async def relay(ctx, count):
    """Sends numbers to a detached task, which outlives it, and maps over them."""
    listener = await ctx.spawn(sink, count, task_id=f"{ctx.task_id}-sink", detached=True)
    for n in range(count):
        await ctx.send(listener, "n", n)
    return await ctx.map(double, range(count), window=2)


@app.workflow
async def sink(ctx, count):
    return [await ctx.signal("n") for _ in range(count)] + await ctx.close_inbox()


@app.workflow
async def double(ctx, n):
    await ctx.step("double", effect)
    return 2 * n


@app.workflow
async def beat(ctx):
    return ctx.context["scheduled_for"]


@app.workflow
async def debounce(ctx):
    edits = [await ctx.signal("edit")]
    with contextlib.suppress(WaitTimeout):
        while True:
            edits.append(await ctx.signal("edit", timeout=0.1))
    return edits


@app.workflow
async def guest(ctx):
    """It has no worker between its two effects, so only `hold` keeps the others out."""
    await ctx.step("enter", effect)
    await ctx.sleep(0.3)
    await ctx.step("leave", effect)


@app.workflow
async def caller(ctx, key):
    await ctx.throttle(key, RATE, PER)
    await ctx.transaction("call", book, ctx.task_id)


@app.workflow
async def churn(ctx, below):
    """It works until it is purged."""
    if below:
        await ctx.spawn(churn, below - 1)
    while True:
        await ctx.step("work", asyncio.sleep, 0.1, retry_safe=True)
        await ctx.sleep(0.1)


@app.workflow
async def nap(ctx):
    await ctx.sleep(0.1)


async def sign_in(root, tenant):
    ledger.note(root, "lodger", tenant=tenant)


async def sign_in_by_sql(conn, root):
    await sign_in(root, *await (await conn.execute("select noeta.current_tenant()")).fetchone())


@app.workflow
async def lodger(ctx, neighbour=None):
    """It, its transaction and its child write down whom they act for. It may try to reach another tenant's task."""
    await ctx.step("sign", sign_in, ctx.task_id, ctx.tenant, retry_safe=True)
    await ctx.transaction("sign", sign_in_by_sql, ctx.task_id)
    await ctx.join(await ctx.spawn(lodgers_child, ctx.task_id))
    try:
        reached = neighbour and (await ctx.send(neighbour, "leave", "pushed") or "sent")
    except NoSuchTask:
        reached = "refused"
    return [await ctx.signal("leave"), reached]


@app.workflow
async def lodgers_child(ctx, root):
    await ctx.step("sign", sign_in, root, ctx.tenant, retry_safe=True)


async def copy(text):
    """Its first attempt outlasts its timeout, and its second fails after it has written a reply."""
    step = current_step()
    if step.attempt == 1:
        await asyncio.sleep(60)
    ledger.note(step.task_id, "copy")
    step.conversation.stream("copy of")
    step.conversation.record_usage("quill", input_tokens=1)
    await asyncio.sleep(0.02)
    step.conversation.add_reply(f"copy of {text}")
    if step.attempt == 2:
        raise ConnectionError("the ink ran out")


async def stamp(mark):
    ledger.note(current_step().task_id, "stamp", stamp=mark)


@app.workflow
async def scribe(ctx, pages):
    mark = f"{ctx.uuid()} {ctx.now()}"
    await ctx.step("stamp", stamp, mark)
    child = await ctx.spawn(lookout, 0)
    patient = ctx.options(timeout=0.5, retry=Retry(attempts=None, first=0.05, most=0.2), retry_safe=True)
    for n in range(pages):
        text, [file] = await ctx.message(with_attachments=True)
        await patient.step("copy", copy, text)
        ctx.conversation.end_turn()
        ctx.publish(**{text: file["name"]})
        ctx.label(**{f"own {n}": n})
    name, _ = await ctx.receive("burn it", "file it")
    await ctx.cancel(child)
    try:
        await ctx.join(child)
    except ChildFailed as failure:
        return {"stamp": mark, "ending": [name, failure.outcome]}


class Tally(Handler):
    """Takes many signals, with snapshots and a named timer, and ends with their data."""

    kind = "tally"
    snapshot_version = 1
    snapshot_every = 20

    def initial(self):
        return {"got": [], "expected": None}

    def fold(self, state, event):
        if event.type == "TaskCreated":
            state["expected"] = event.data["input"]
        elif event.type == "InputTaken":
            state["got"] += [item["data"] for item in event.data["items"] if item["type"] == "External"]
        return state

    async def step(self, state, claim):
        if claim.cancelled:
            await claim.append(end={"outcome": "cancelled"})
        elif len(state["got"]) >= state["expected"]:
            await claim.append(end={"outcome": "completed", "result": state["got"]})
        else:
            tick = {"name": "tick", "at": (claim.now() + timedelta(seconds=1)).isoformat()}
            await claim.append(Event("Counted", len(state["got"])), timers=[tick], wait={"on": "input"})


@tool(approval=True)
async def pay(ctx):
    await asyncio.sleep(0.02)
    ledger.record(ctx.task_id, ctx.call_id, ctx.epoch)
    await asyncio.sleep(0.02)


CALLS = {
    "pay": ("pay", {}),
    "delegate": ("Agent", {"prompt": "pay"}),
    "job": ("Bash", {"command": "sleep 1", "run_in_background": True}),
    "later": ("ScheduleWakeup", {"delay_seconds": 1, "prompt": "Time is up."}),
}


async def reply(messages, info):
    last = messages[-1].parts[-1]
    word = last.content.split()[-1] if last.part_kind == "user-prompt" else None
    if word in CALLS:
        name, arguments = CALLS[word]
        yield {0: DeltaToolCall(name, json.dumps(arguments))}
        return
    for piece in ("That ", "is ", "done."):
        await asyncio.sleep(0.02)
        yield piece


model = FunctionModel(stream_function=reply)
app.add(Tally())
app.add(Agent("clerk", model=model, tools=[pay], plugins=[Subagents(), Schedule(), Shell(approval=False)]))
