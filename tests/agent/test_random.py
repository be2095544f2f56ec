"""Messages, stops, answers, signals and changes of worker, in a random order. The seed fixes all but the timing."""

import asyncio
import contextlib
import random
import re
from collections import Counter

import pytest

from noeta_pg import App, AsyncClient, NoSuchRequest, Worker
from noeta_pg.agent import Agent, Park, Plugin, ask, tool
from tests.support import until_async
from tests.support.scripted import Scripted, call


class Echo(Plugin):
    async def on_event(self, ctx, event):
        if event.type == "External":
            ctx.record("echo/heard", {"n": event.data["data"]})


def restless_agent(seed, effects, plugins):
    @tool(retry_safe=True)
    async def read():
        await asyncio.sleep(0.005)

    @tool(approval=True)
    async def write(ctx):
        effects[ctx.call_id] += 1
        await asyncio.sleep(0.01)

    async def question():
        return ask("Which?")

    async def listen():
        return Park("signal", ["ping"], timeout=0.05)

    def reply(saw):
        dice = random.Random(f"{seed} {len(saw)}")
        count = dice.choice([0, 0, 0, 0, 1] if saw[-1][0] == "result" else [0, 1, 2, 3])
        return ["Well. ", *map(call, dice.choices(["read", "write", "question", "listen", "unknown"], k=count))]

    return Agent("restless", model=Scripted(reply), tools=[read, write, question, listen], plugins=plugins)


@pytest.mark.parametrize("seed", range(2))
async def test_every_call_has_one_result_every_turn_one_end_and_every_message_one_place(dsn, seed):
    dice, effects, app = random.Random(seed), Counter(), App()
    agent = app.add(restless_agent(seed, effects, [Echo()] if seed else []))
    sent, signals = {"now": [], "next_turn": []}, []

    async def say(timing):
        sent[timing].append(f"{timing} {len(sent[timing])}")
        await client.say("t", sent[timing][-1], timing)

    async def answer():
        for request in await client.requests("t"):
            reply = (
                {"data": "This."}
                if request.kind == "question"
                else {"decision": dice.choice(["allow", "allow", "deny"])}
            )
            with contextlib.suppress(NoSuchRequest):
                await client.answer("t", request.request_id, **reply)

    async def replace_worker():
        await worker.aclose()
        await worker.enter_async_context(Worker(app, dsn, poll=60, lease=90, grace=0))

    async def settled():
        await answer()
        task = await client.task("t")
        assert task.status != "ended", task
        if task.stopped and task.status == "waiting":
            await say("now")
        return task.status == "waiting" and task.wait == {"on": "input"} and task.inbox_read_seq == task.inbox_seq

    async with AsyncClient(dsn) as client, contextlib.AsyncExitStack() as worker:
        await client.start(agent, None, "t")
        await replace_worker()
        moves = random.Random(seed).choices(
            ["now", "next_turn", "stop", "answer", "signal", "replace"], [2, 2, 2, 8, 2, 1], k=90
        )
        for number, move in enumerate(moves):
            if move in sent:
                await say(move)
            elif move == "stop":
                await client.cancel("t", turn_only=True)
            elif move == "signal":
                signals.append(number)
                await client.signal("t", "ping", number)
            else:
                await (answer() if move == "answer" else replace_worker())
            await asyncio.sleep(number % 4 * 0.005)
        await until_async(settled)
        events, transcript = await client.events("t"), await client.transcript("t")

    def logged(type):
        return [event.data for event in events if event.type == type]

    calls = [part["call_id"] for reply in logged("ModelReplied") for part in reply["parts"] if part["type"] == "call"]
    assert len(set(calls)) == len(calls) > 0
    assert Counter(result["call_id"] for result in logged("ToolFinished")) == Counter(calls)
    assert set(effects.values()) <= {1}

    # A turn begins with a message, and fails if the model is ever shown a malformed conversation.
    letters = {"MessageAdded": "m", "ModelCalled": "c", "ToolFinished": "f", "TurnEnded": "."}
    assert re.fullmatch(r"(m[mcf]*\.)+", "".join(letters.get(event.type, "") for event in events))
    assert {turn["outcome"] for turn in logged("TurnEnded")} <= {"answered", "interrupted"}

    for timing, messages in sent.items():
        assert [
            entry.text for entry in transcript if entry.role == "user" and entry.text.startswith(timing)
        ] == messages
    assert [heard["n"] for heard in logged("echo/heard")] == (signals if agent.plugins else [])
