"""Messages that arrive while a turn runs."""

import asyncio

from noeta_pg import App
from noeta_pg.agent import Agent, tool
from tests.support.running import running
from tests.support.scripted import Scripted, call


def last_message(saw):
    return f"Re: {saw[-1][1]}"


async def test_now_joins_the_turn_at_its_next_step_and_never_between_a_call_and_its_result(converse):
    go = asyncio.Event()

    async def work():
        return await go.wait()

    chat = await converse(model := Scripted([call("work"), call("work")], "Done."), tools=[work])
    await chat.run.logged("t", "ToolStarted")
    await chat.say("in French", "now")
    go.set()
    await chat.rests()
    assert await chat.endings() == ["answered"]
    assert model.saw[1][3:] == [("result", "true"), ("result", "true"), ("user", "in French")]


async def test_now_waits_behind_an_approval(converse):
    model = Scripted(call("send"), "Done.")
    chat = await converse(model, tools=[tool(lambda: "Sent.", name="send", approval=True)])
    await chat.rests()
    await chat.say("and then rest", "now")
    assert await chat.open_requests() == ["call-1"]
    await chat.answer("allow")
    await chat.turns()
    assert model.saw[1][2:] == [("result", "Sent."), ("user", "and then rest")]


async def test_now_during_the_last_reply_is_answered_in_that_turn_and_next_turn_queues_in_order(converse):
    go = asyncio.Event()
    chat = await converse(Scripted(["Hi", go], last_message))
    await chat.shows_live("Hi")
    await chat.say("one")
    await chat.say("two")
    await chat.say("urgent", "now")
    go.set()
    await chat.turns(3)
    assert await chat.texts("user", "assistant", "turn_end") == [
        *("hello", "Hi", "urgent", "Re: urgent", None),
        *("one", "Re: one", None),
        *("two", "Re: two", None),
    ]


async def test_now_that_comes_at_the_turns_limit_gets_a_turn_of_its_own(converse):
    go = asyncio.Event()
    chat = await converse(Scripted(["Hi", go], last_message), max_steps=1, one_shot=True)
    await chat.shows_live("Hi")
    await chat.say("more", "now")
    go.set()
    assert await chat.run.result("t") == "Re: more"
    assert await chat.endings() == ["answered", "answered"]


async def test_a_message_sent_without_wake_starts_no_turn_and_is_read_with_the_next(converse):
    chat = await converse(model := Scripted("Hi."), None)
    await chat.rests()
    await chat.say("for the record", wake=False)
    await chat.signal("unrelated")
    await chat.rests()
    assert model.saw == []

    await chat.say("hello")
    await chat.turns()
    assert model.saw == [[("user", "for the record"), ("user", "hello")]]


async def test_a_message_sent_again_under_its_key_is_answered_once(converse):
    chat = await converse(Scripted(last_message), None)
    for _ in range(2):
        await chat.say("once", dedupe_key="key")
        await chat.rests()
    assert await chat.texts("user", "assistant") == ["once", "Re: once"]


async def test_a_message_that_resumes_a_stopped_task_does_not_overtake_those_that_were_queued(dsn, db):
    async def work():
        await asyncio.Event().wait()

    app = App()
    agent = app.add(Agent("a", model=(model := Scripted(call("work"), "Done.")), tools=[work]))
    db.execute("select noeta.say(noeta.start(%s, '\"hello\"', 't'), 'one')", [agent.kind])
    async with running(app, dsn) as run:
        await run.logged("t", "ToolStarted")
    async with running(app, dsn) as run:
        await run.stopped("t")
        await run.say("t", "two")
        await run.logged("t", "TurnEnded")
    assert model.saw[1][-2:] == [("user", "one"), ("user", "two")]
