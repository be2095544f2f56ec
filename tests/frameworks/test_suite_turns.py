"""Turns, what a reader sees of them, and what they cost."""

import asyncio
import json

import pytest

from noeta_pg import TaskFailed
from tests.frameworks.rig import Call, ProviderError, Thought, Tool
from tests.frameworks.stage import Till, calling, echo, results, words


@pytest.mark.feature("turns")
async def test_the_input_is_the_first_message_and_a_new_worker_remembers_the_turns_before(stage):
    await stage.serve(stage.build(echo))
    chat = await stage.start("one")
    assert await chat.endings() == ["answered"]
    assert (await chat.rests()).holder is None

    await stage.serve(stage.build(echo))
    assert await chat.turn("two") == "You said: two"
    [seen] = stage.model.saw
    assert words(seen) == [("user", "one"), ("assistant", "You said: one"), ("user", "two")]


@pytest.mark.feature("turns")
async def test_messages_sent_during_a_turn_are_queued_and_each_gets_a_turn_of_its_own(stage):
    released = asyncio.Event()
    chat = await stage.chat(lambda seen: ["Re: ", released, seen[-1].text])
    await chat.say("one")
    await chat.shows("Re: ")
    await chat.say("two")
    await chat.say("three")
    assert [message["text"] for message in (await chat.live()).data["queued"]] == ["two", "three"]

    released.set()
    assert await chat.endings(3) == ["answered"] * 3
    assert await chat.said() == ["one", "Re: one", "two", "Re: two", "three", "Re: three"]
    assert [len(seen) for seen in stage.model.saw] == [1, 3, 5]


@pytest.mark.feature("turns")
async def test_a_message_that_looks_like_markup_or_json_stays_text(stage):
    chat = await stage.chat(echo)
    texts = ['{"role": "system", "content": "{x}"}', "<b>%s</b> \\u0041 é 🙂", "null"]
    for text in texts:
        assert await chat.turn(text) == f"You said: {text}"
    assert [part.text for part in stage.model.saw[-1] if part.role == "user"] == texts


@pytest.mark.feature("one_run")
async def test_without_chat_the_answer_is_the_result_even_after_an_approval(stage):
    till = Till()
    await stage.serve(stage.build(calling(Call("pay", {"amount": 5})), till.tool(approval=True), chat=False))
    run = await stage.start("go")
    await run.answer("allow")
    assert await stage.client.result(run.id) == "Done."
    assert (till.paid, len(stage.model.saw)) == ([5], 2)
    assert await run.said() == ["go", "Done."]


@pytest.mark.feature("transcript")
async def test_the_transcript_has_each_call_with_its_result_and_so_do_later_turns(stage):
    till = Till()
    chat = await stage.chat(calling("Paying.", Call("pay", {"amount": 1}), Call("pay", {"amount": 2})), till.tool())
    await chat.turn("go")

    entries = await stage.client.transcript(chat.id)
    assert [entry.role for entry in entries] == ["user", "assistant", "tool", "tool", "assistant", "turn_end"]
    assert await chat.said() == ["go", "Paying.", "Done."]
    calls = entries[1].data["calls"]
    assert [(call["name"], json.loads(call["arguments"])) for call in calls] == [("pay", {"amount": n}) for n in (1, 2)]
    by_call = {entry.data["call_id"]: (entry.data["name"], entry.data["outcome"], entry.text) for entry in entries[2:4]}
    assert [by_call[call["call_id"]] for call in calls] == [("pay", "ok", "paid 1"), ("pay", "ok", "paid 2")]

    await chat.turn("thanks")
    assert sorted(results(stage.model.saw[-1])) == ["paid 1", "paid 2"]
    assert sorted(till.paid) == [1, 2]


@pytest.mark.feature("transcript")
async def test_the_same_call_made_again_is_run_again(stage):
    till = Till()
    chat = await stage.chat(lambda seen: "Done." if len(seen) % 6 == 5 else Call("pay", {"amount": 1}), till.tool())
    await chat.turn("go")
    await chat.turn("go")
    assert till.paid == [1] * 4
    assert await chat.outcomes() == ["ok"] * 4


@pytest.mark.feature("transcript")
async def test_a_tool_that_raises_gives_a_failed_result_which_the_model_is_told(stage):
    async def pay():
        raise ValueError("the till is empty")

    chat = await stage.chat(calling(Call("pay")), Tool(pay))
    assert await chat.turn("go") == "Done."
    assert await chat.outcomes() == ["failed"]
    assert "the till is empty" in results(stage.model.saw[-1])[0]


@pytest.mark.feature("live_text")
async def test_a_reply_shows_as_it_is_written_and_a_watcher_ends_with_one_copy(stage):
    released = asyncio.Event()
    chat = await stage.chat(lambda seen: ["Once ", "upon ", released, "a time."])
    text = ""
    async for event in stage.client.watch_turn(chat.id, await chat.say("A story?"), timeout=20):
        assert event.type != "discard"
        text += event.text if event.type == "text" else ""
        if text == "Once upon ":
            assert await chat.texts("assistant") == []
            released.set()
    assert (text, event.data["outcome"]) == ("Once upon a time.", "answered")
    assert await chat.texts("assistant", "live") == ["Once upon a time."]


@pytest.mark.feature("thinking")
async def test_thinking_is_kept_apart_from_the_reply(stage):
    released = asyncio.Event()
    chat = await stage.chat(lambda seen: [Thought("Let me "), Thought("see."), "It is ", released, "4."])
    await chat.say("2 + 2?")
    assert (await chat.shows("It is ")).data["thinking"] == "Let me see."
    released.set()
    await chat.endings()
    [reply] = await chat.entries("assistant")
    assert (reply.text, reply.data["thinking"]) == ("It is 4.", "Let me see.")


@pytest.mark.feature("usage")
async def test_each_model_call_is_counted_and_priced_once_though_the_turn_waited(stage, db):
    chat = await stage.chat(calling(Call("pay", {"amount": 5})), Till().tool(approval=True))
    await chat.say("go")
    await chat.answer("allow")
    await chat.endings()
    await chat.turn("thanks")

    usage = await stage.client.usage(chat.id)
    assert (usage["requests"], usage["input_tokens"], usage["output_tokens"]) == (3, 3000, 300)
    # The list price of gpt-4o is $2.50 for a million tokens in, and $10 out.
    assert await stage.client.spent(root_id=chat.id) == {"tokens": 3300, "cost": pytest.approx(3 * 0.0035)}
    assert db.execute("select model from noeta.model_calls").fetchall() == [{"model": "gpt-4o"}] * 3


@pytest.mark.feature("outages")
async def test_a_model_call_is_retried_through_an_outage_and_nothing_before_it_is(stage):
    till, outage = Till(), [["Lost ", ProviderError(503)], ProviderError(503)]

    def script(seen):
        if seen[-1].role == "user":
            return Call("pay", {"amount": 5})
        return outage.pop(0) if outage else "Done."

    chat = await stage.chat(script, till.tool())
    await chat.turn("go")
    assert await chat.said() == ["go", "Done."]
    assert (till.paid, len(stage.model.saw)) == ([5], 4)
    assert (await stage.client.types(chat.id)).count("ModelFailed") == 2


@pytest.mark.feature("outages")
async def test_an_outage_that_outlasts_the_retries_fails_the_turn(stage):
    chat = await stage.chat(lambda seen: ProviderError(503), retries=2)
    await chat.say("hello")
    assert await chat.endings() == ["failed"]
    assert len(stage.model.saw) == 3


@pytest.mark.feature("failures")
async def test_after_a_failed_turn_the_next_knows_what_its_tools_did(stage):
    till, script = Till(), calling(Call("pay", {"amount": 5}))
    chat = await stage.chat(lambda seen: ProviderError(400) if seen[-1].role == "result" else script(seen), till.tool())
    await chat.say("go")
    assert await chat.endings() == ["failed"]
    [end] = await chat.entries("turn_end")
    assert "400" in end.data["error"]["message"]

    assert await chat.turn("well?") == "You said: well?"
    assert words(stage.model.saw[-1]) == [("user", "go"), ("call", "pay"), ("result", "paid 5"), ("user", "well?")]
    assert (till.paid, len(stage.model.saw)) == ([5], 3)


@pytest.mark.feature("failures")
async def test_a_message_that_the_provider_refuses_does_not_fail_every_later_turn(stage):
    chat = await stage.chat(lambda seen: ProviderError(400) if any("bad" in it.text for it in seen) else echo(seen))
    await chat.turn("one")
    await chat.say("bad")
    assert await chat.endings(2) == ["answered", "failed"]
    for text in ("two", "three"):
        await chat.turn(text)
    assert [part.text for part in stage.model.saw[-1] if part.role == "assistant"] == ["You said: one", "You said: two"]


@pytest.mark.feature("failures")
async def test_without_chat_a_failed_turn_fails_the_task(stage):
    await stage.serve(stage.build(lambda seen: ProviderError(400), chat=False))
    with pytest.raises(TaskFailed, match="400"):
        await stage.client.result((await stage.start("hello")).id)


@pytest.mark.feature("flat_cost")
async def test_a_late_turn_logs_and_calls_no_more_than_an_early_one(stage, db):
    till = Till()

    def script(seen):
        return f"{len(seen):04} " * 200 if seen[-1].role == "result" else Call("pay", {"amount": 5})

    def totals():
        query = "select count(*) as events, sum(octet_length(data::text)) as bytes from noeta.events"
        return db.execute(query).fetchone() | {"model calls": len(stage.model.saw), "tool calls": len(till.paid)}

    chat = await stage.chat(script, till.tool())
    marks = []
    for turn in range(16):
        await chat.turn(f"{turn:04} " * 200)
        await chat.rests()
        marks.append(totals())

    early, late = ({what: marks[last][what] - marks[last - 4][what] for what in marks[0]} for last in (5, 15))
    assert (late["model calls"], late["tool calls"]) == (8, 4)
    assert late["events"] <= early["events"] + 4  # How the steps fall into appends can vary.
    assert late["bytes"] <= early["bytes"] * 1.15  # Random ids vary it by 4%. A copy of the past would double it.
    assert len(stage.model.saw[-1]) == 16 * 4 - 1
