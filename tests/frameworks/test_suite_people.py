"""Approvals, questions and the stop button."""

import asyncio
import json

import pytest

from noeta_pg import TaskFailed
from tests.frameworks.rig import Call, Question, Tool
from tests.frameworks.stage import Till, calling, echo, forever, results, words
from tests.support import until_async

PAY = Call("pay", {"amount": 80})


@pytest.mark.feature("approvals")
async def test_an_approval_is_a_request_that_holds_no_worker_and_that_another_worker_acts_on(stage):
    till, looks = Till(), []

    async def look():
        looks.append(1)
        return "due"

    def script(seen):
        return [Call("look"), PAY, "Done."][len(results(seen))]

    chat = await stage.chat(script, Tool(look), till.tool(approval=True))
    await chat.say("go")
    [request] = await chat.requests()
    assert (request.kind, request.detail["tool"], request.detail["arguments"]) == ("approval", "pay", {"amount": 80})
    assert ((await chat.rests()).holder, till.paid) == (None, [])

    await stage.serve(stage.build(script, Tool(look), till.tool(approval=True)))
    await chat.answer("allow")
    assert await chat.endings() == ["answered"]
    assert (looks, till.paid, len(stage.model.saw)) == ([1], [80], 1)
    assert await chat.texts("tool") == ["due", "paid 80"]
    # A front end shows the request beside its call.
    assert request.detail.get("call_id", request.request_id) == (await chat.entries("tool"))[1].data["call_id"]


@pytest.mark.feature("approvals")
async def test_a_denied_call_does_not_run_and_the_model_is_told_why(stage):
    till = Till()
    chat = await stage.chat(calling(PAY), till.tool(approval=True))
    await chat.say("go")
    await chat.answer("deny", data={"reason": "Send a new one."})
    assert await chat.endings() == ["answered"]
    assert (till.paid, await chat.outcomes()) == ([], ["denied"])
    assert "Send a new one." in results(stage.model.saw[-1])[0]


@pytest.mark.feature("approvals")
async def test_each_call_of_a_reply_gets_its_own_answer(stage):
    till = Till()
    chat = await stage.chat(calling(*(Call("pay", {"amount": n}) for n in (1, 2, 3))), till.tool(approval=True))
    await chat.say("go")
    asked = []
    while requests := await chat.requests():
        asked.append(amount := requests[-1].detail["arguments"]["amount"])
        await stage.client.answer(chat.id, requests[-1].request_id, "deny" if amount == 2 else "allow")
    assert await chat.endings() == ["answered"]
    assert (sorted(asked), sorted(till.paid)) == ([1, 2, 3], [1, 3])
    assert sorted(await chat.outcomes()) == ["denied", "ok", "ok"]


@pytest.mark.feature("approvals")
async def test_an_answer_holds_for_one_call_unless_it_is_for_always(stage):
    till = Till()
    chat = await stage.chat(calling(PAY), till.tool(approval=True))
    for turns, always in enumerate([False, True], 1):
        await chat.say("go")
        await chat.answer("allow", always=always)
        await chat.endings(turns)
    await chat.turn("go")
    assert till.paid == [80] * 3


@pytest.mark.feature("approvals")
async def test_a_message_waits_behind_an_open_request(stage):
    chat = await stage.chat(calling(PAY), Till().tool(approval=True))
    await chat.say("go")
    await chat.rests()
    await chat.say("hello?")
    await chat.answer("allow")
    await chat.endings(2)
    assert await chat.said() == ["go", "Done.", "hello?", "You said: hello?"]


@pytest.mark.feature("edits")
async def test_an_edited_call_runs_as_edited_and_the_transcript_says_so(stage):
    till = Till()
    chat = await stage.chat(calling(PAY), till.tool(approval=True))
    await chat.say("go")
    await chat.answer("allow", data={"arguments": {"amount": 60}})
    assert await chat.endings() == ["answered"]
    assert till.paid == [60]
    assert "paid 60" in results(stage.model.saw[-1])[0]
    [result] = await chat.entries("tool")
    assert (result.data["outcome"], result.data.get("arguments")) == ("ok", {"amount": 60})


@pytest.mark.feature("questions")
async def test_a_question_is_a_request_and_the_model_gets_its_answer(stage):
    chat = await stage.chat(calling(Call("pick_day")), questions=[Question("pick_day", "Which day?")])
    await chat.say("go")
    request = await chat.answer(data="Friday")
    assert (request.kind, len(request.detail["questions"])) == ("question", 1)
    assert "Which day?" in json.dumps(request.detail)
    assert await chat.endings() == ["answered"]
    assert await chat.outcomes() == ["ok"]
    assert "Friday" in results(stage.model.saw[-1])[0]
    assert len(stage.model.saw) == 2


@pytest.mark.feature("stop")
async def test_a_stop_keeps_the_text_so_far_and_a_queued_message_is_then_answered(stage):
    chat = await stage.chat(lambda seen: ["Once upon", forever()] if len(seen) == 1 else echo(seen))
    turn = await chat.say("A story?")
    await chat.shows("Once upon")
    await chat.say("Shorter.")
    await stage.client.stop_turn(chat.id, turn)

    assert await chat.endings(2) == ["interrupted", "answered"]
    cut, _ = await chat.entries("assistant")
    assert (cut.text.startswith("Once upon"), cut.data["interrupted"]) == (True, True)
    seen = stage.model.saw[-1]
    assert [seen[0].text, seen[1].role, seen[1].text[:9]] == ["A story?", "assistant", "Once upon"]
    assert seen[-1].text.endswith("Shorter.")


@pytest.mark.feature("stop")
async def test_a_stop_cancels_a_running_tool_and_the_next_turn_does_not_run_it_again(stage):
    happened = []

    async def dig():
        happened.append("began")
        try:
            await forever().wait()
        except asyncio.CancelledError:
            happened.append("cancelled")
            raise

    chat = await stage.chat(calling(Call("dig")), Tool(dig))
    await chat.say("go")
    await until_async(lambda: happened)
    await stage.client.stop_turn(chat.id)
    assert await chat.endings() == ["interrupted"]
    assert await chat.outcomes() == ["interrupted"]

    await chat.turn("never mind")
    assert happened == ["began", "cancelled"]
    assert words(stage.model.saw[-1])[:2] == [("user", "go"), ("call", "dig")]


@pytest.mark.feature("stop")
async def test_a_stop_withdraws_a_request_and_its_call_never_runs(stage):
    till = Till()
    chat = await stage.chat(calling(PAY), till.tool(approval=True))
    await chat.say("go")
    assert await chat.requests()
    await stage.client.stop_turn(chat.id)
    assert await chat.endings() == ["interrupted"]

    await chat.turn("never mind")
    assert (await chat.requests(), till.paid, await chat.outcomes()) == ([], [], ["interrupted"])


@pytest.mark.feature("stop")
async def test_a_cancel_ends_the_task_in_the_middle_of_a_reply(stage):
    chat = await stage.chat(lambda seen: ["Once upon", forever()])
    await chat.say("A story?")
    await chat.shows("Once upon")
    await stage.client.cancel(chat.id)
    with pytest.raises(TaskFailed) as ended:
        await stage.client.result(chat.id)
    assert ended.value.outcome == "cancelled"
