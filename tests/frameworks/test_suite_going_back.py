"""Rewinds, retries, forks, and histories from elsewhere."""

import itertools

import pytest

from tests.frameworks.rig import Call, ProviderError
from tests.frameworks.stage import Chat, Till, calling, echo, forever, words

PAY = Call("pay", {"amount": 80})
FIRST_TURN = [("user", "one"), ("assistant", "You said: one")]


@pytest.mark.feature("rewind")
async def test_a_message_is_edited_and_the_model_forgets_what_the_transcript_does(stage):
    chat = await stage.chat(echo)
    for text in ("one", "two", "three"):
        await chat.turn(text)
    await stage.client.rewind(chat.id, (await chat.entries("user"))[1].seq)
    await chat.turn("deux")
    assert await chat.said() == ["one", "You said: one", "deux", "You said: deux"]
    assert words(stage.model.saw[-1]) == [*FIRST_TURN, ("user", "deux")]

    await stage.client.rewind(chat.id, (await chat.entries("user"))[0].seq)
    await chat.turn("un")
    assert words(stage.model.saw[-1]) == [("user", "un")]


@pytest.mark.feature("rewind")
async def test_a_rewind_in_the_middle_of_a_reply_drops_it(stage):
    chat = await stage.chat(lambda seen: ["Once upon", forever()] if seen[-1].text == "two" else echo(seen))
    await chat.turn("one")
    await chat.say("two")
    await chat.shows("Once upon")
    await stage.client.rewind(chat.id, (await chat.entries("user"))[1].seq)
    await chat.turn("deux")
    assert words(stage.model.saw[-1]) == [*FIRST_TURN, ("user", "deux")]


@pytest.mark.feature("rewind")
async def test_a_call_that_is_made_again_after_a_rewind_needs_a_new_approval(stage):
    till = Till()
    chat = await stage.chat(calling(PAY), till.tool(approval=True))
    await chat.say("go")
    await chat.answer("allow")
    await chat.endings()
    await stage.client.rewind(chat.id, (await chat.entries("user"))[0].seq)
    await chat.say("go")
    await chat.answer("deny")
    await chat.endings()
    assert (till.paid, await chat.outcomes()) == ([80], ["denied"])


@pytest.mark.feature("retry")
async def test_an_answer_is_regenerated_without_repeating_the_call_before_it(stage):
    till, takes = Till(), itertools.count(1)
    chat = await stage.chat(lambda seen: PAY if len(seen) == 1 else f"Take {next(takes)}.", till.tool())
    assert await chat.turn("go") == "Take 1."
    await stage.client.rewind(chat.id, (await chat.entries("assistant"))[-1].seq)
    await stage.client.retry(chat.id)
    await chat.rests()
    assert await chat.said() == ["go", "Take 2."]

    await chat.turn("thanks")
    before = [("user", "go"), ("call", "pay"), ("result", "paid 80")]
    assert words(stage.model.saw[-1]) == [*before, ("assistant", "Take 2."), ("user", "thanks")]
    assert (till.paid, await chat.outcomes()) == ([80], ["ok"])


@pytest.mark.feature("retry")
async def test_a_turn_is_regenerated_from_its_first_reply(stage):
    takes = itertools.count(1)
    chat = await stage.chat(lambda seen: echo(seen) if len(seen) == 1 else f"Take {next(takes)}.")
    await chat.turn("one")
    await chat.turn("two")
    await stage.client.rewind(chat.id, (await chat.entries("assistant"))[-1].seq)
    await stage.client.retry(chat.id)
    await chat.rests()
    assert await chat.said() == ["one", "You said: one", "two", "Take 2."]
    assert words(stage.model.saw[-1]) == [*FIRST_TURN, ("user", "two")]


@pytest.mark.feature("retry")
async def test_a_failed_turn_goes_on_from_where_it_failed(stage):
    till, lines = Till(), [PAY, ProviderError(400), "Done."]
    chat = await stage.chat(lambda seen: lines.pop(0), till.tool())
    await chat.say("go")
    assert await chat.endings() == ["failed"]
    await stage.client.retry(chat.id)
    assert await chat.endings(2) == ["failed", "answered"]
    assert (till.paid, await chat.said()) == ([80], ["go", "Done."])
    assert words(stage.model.saw[-1]) == [("user", "go"), ("call", "pay"), ("result", "paid 80")]


@pytest.mark.feature("fork")
async def test_a_fork_has_the_past_and_each_goes_its_own_way(stage):
    till = Till()
    chat = await stage.chat(calling(PAY), till.tool())
    await chat.turn("go")
    await chat.turn("two")
    fork = Chat(stage, await stage.client.fork(chat.id, (await chat.entries("user"))[1].seq))
    past = [("user", "go"), ("call", "pay"), ("result", "paid 80"), ("assistant", "Done.")]

    await fork.turn("deux")
    assert words(stage.model.saw[-1]) == [*past, ("user", "deux")]
    await chat.turn("three")
    assert words(stage.model.saw[-1]) == [*past, ("user", "two"), ("assistant", "You said: two"), ("user", "three")]
    assert (till.paid, len(stage.model.saw)) == ([80], 5)


@pytest.mark.feature("history")
async def test_an_imported_history_is_remembered_and_none_of_it_is_run(stage):
    till = Till()
    await stage.serve(stage.build(echo, till.tool()))
    history = [
        {"role": "user", "text": "go"},
        {"role": "assistant", "text": "", "calls": [{"call_id": "a", "name": "pay", "arguments": '{"amount": 80}'}]},
        {"role": "tool", "call_id": "a", "text": "paid 80"},
        {"role": "assistant", "text": "Done."},
    ]
    chat = await stage.start("one", history=history)
    await chat.rests()
    await chat.turn("two")
    past = [("user", "go"), ("call", "pay"), ("result", "paid 80"), ("assistant", "Done.")]
    assert [words(seen) for seen in stage.model.saw] == [
        [*past, ("user", "one")],
        [*past, *FIRST_TURN, ("user", "two")],
    ]
    assert till.paid == []
