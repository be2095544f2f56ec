"""What a reader is shown of a turn that is not over, and stops that come early or name their turn."""

import asyncio
from datetime import datetime

import pytest
from pydantic_ai.exceptions import ModelHTTPError

from noeta_pg import App, AsyncClient
from noeta_pg.agent import Agent, Plugin
from tests.agent.conftest import Conversation
from tests.support import until_async
from tests.support.providers import Break, Thought
from tests.support.providers_anthropic import Anthropic
from tests.support.providers_openai import OpenAIResponses
from tests.support.running import running
from tests.support.scripted import Scripted, call


async def live_once(chat, condition):
    async def read():
        live = (await chat.run.transcript(chat.task_id, pending=True))[-1]
        return condition(live) and live

    return await until_async(read)


@pytest.mark.parametrize("provider", [OpenAIResponses, Anthropic])
async def test_thinking_shows_apart_from_the_reply_as_it_streams_and_afterwards(provider, serve, converse):
    server = await serve(provider, [Thought("Easy."), "Yes."], [Thought("Harder."), "Well", Break.HANG])
    chat = await converse(server.model())
    await chat.say("And?")

    assert (await live_once(chat, lambda live: live.text == "Well")).data["thinking"] == "Harder."
    [reply] = await chat.entries("assistant")
    assert (reply.text, reply.data["thinking"]) == ("Yes.", "Easy.")


async def test_a_message_shows_as_queued_until_it_joins_even_if_another_overtakes_it(converse):
    first, second = asyncio.Event(), asyncio.Event()
    chat = await converse(Scripted(["One", first], ["Two", second], "Three"))
    await chat.shows_live("One")
    await chat.say("later")
    await chat.say("urgent", "now")

    for go, text, queued in [(first, "One", ["later", "urgent"]), (second, "Two", ["later"])]:
        live = await live_once(chat, lambda live, text=text: live.text == text)
        assert ([message["text"] for message in live.data["queued"]], live.data["turn"]) == (queued, 0)
        go.set()
    await chat.turns(2)
    assert (await live_once(chat, lambda live: not live.data["busy"])).data["queued"] == []


async def test_a_wait_for_a_retry_shows_until_the_turn_ends(converse):
    chat = await converse(Scripted(ModelHTTPError(503, "m")), backoff=200)
    live = await live_once(chat, lambda live: live.data["retry_at"])
    assert datetime.fromisoformat(live.data["retry_at"]) == (await chat.run.waiting("t")).ready_at

    await chat.stop()
    assert (await live_once(chat, lambda live: not live.data["busy"])).data["retry_at"] is None


async def test_no_traceback_reaches_the_transcript_though_the_log_has_it(converse):
    def broken():
        raise KeyError("no such order")

    chat = await converse(Scripted(call("broken"), ValueError("bad request")), tools=[broken], one_shot=True)
    await chat.run.logged("t", "TaskEnded")
    assert "Traceback" in str(await chat.run.events("t"))
    assert "traceback" not in str(await chat.run.transcript("t", pending=True)).lower()


@pytest.mark.parametrize("turn", [None, 0])
@pytest.mark.parametrize("plugins", [[], [Plugin()]], ids=["plain", "plugin"])
async def test_a_stop_before_the_claim_stops_that_turn_alone(dsn, turn, plugins):
    app = App()
    agent = app.add(Agent("a", model=(model := Scripted("OK.")), plugins=plugins))
    async with AsyncClient(dsn) as client:
        await client.start(agent, "stopped", "t")
        await client.say("t", "next")
        for _ in range(2):
            await client.stop_turn("t", turn)

    async with running(app, dsn) as run:
        assert await Conversation(run, "t").endings(2) == ["interrupted", "answered"]
    assert [saw[-1] for saw in model.saw] == [("user", "next")]


async def test_a_double_click_stops_one_turn(converse):
    chat = await converse(Scripted(["One", asyncio.Event()], ["Two", go := asyncio.Event()]))
    await chat.shows_live("One")
    await chat.say("next")
    await chat.run.stop_turn("t", 0)
    await chat.shows_live("Two")

    assert await chat.run.stop_turn("t", 0) is None
    go.set()
    assert await chat.endings(2) == ["interrupted", "answered"]


async def test_a_stop_of_a_queued_turn_lets_the_one_in_front_finish(converse):
    chat = await converse(model := Scripted(["One", go := asyncio.Event()], "Three"))
    await chat.shows_live("One")
    await chat.run.stop_turn("t", await chat.run.say("t", "second"))
    await chat.say("third")
    go.set()

    assert await chat.endings(3) == ["answered", "interrupted", "answered"]
    assert [saw[-1][1] for saw in model.saw] == ["hello", "third"]
