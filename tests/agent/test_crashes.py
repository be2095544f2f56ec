"""A claim that is lost in the middle of a turn. The real kills are in tests/end_to_end/test_agent_kills.py."""

import asyncio

import pytest

from noeta_pg.agent import RUN_AGAIN, Plugin, ask, tool
from tests.support import until_async
from tests.support.scripted import Scripted, call


def hanging(name="pay", times=1, **options):
    """A tool whose first attempts never return, and the idempotency keys of all its attempts."""
    keys = []

    async def attempt(ctx):
        keys.append(ctx.idempotency_key)
        if len(keys) <= times:
            await asyncio.Event().wait()
        return "paid"

    return tool(attempt, name=name, **options), keys


async def test_an_interrupted_model_call_is_made_again_with_the_same_request(converse, crash):
    model = Scripted(lambda _: ["Hel", asyncio.Event()] if len(model.saw) == 1 else "Hello.")
    chat = await converse(model)
    await chat.shows_live("Hel")
    await crash(lambda: model.saw)

    await chat.turns()
    assert model.saw == [[("user", "hello")]] * 2
    assert await chat.texts("user", "assistant", "live", "notice") == ["hello", "Hello."]


async def test_a_retry_safe_tool_runs_again_with_the_same_key_and_a_finished_call_does_not(converse, crash):
    (first, firsts), (read, keys) = hanging("first", times=0), hanging("read", retry_safe=True)
    model = Scripted([call("first"), call("read")], "Done.")
    chat = await converse(model, tools=[first, read])
    await crash(lambda: keys)

    await chat.turns()
    assert (len(firsts), keys, len(model.saw)) == (1, [keys[0]] * 2, 2)
    assert firsts[0] != keys[0]
    assert await chat.outcomes() == ["ok", "ok"]


async def test_an_effect_stops_the_task_and_typing_tells_the_model_that_the_outcome_is_unknown(converse, crash):
    (pay, keys), (ship, shipped) = hanging(), hanging("ship", times=0)
    model = Scripted([call("pay"), call("ship")], "I will check.")
    chat = await converse(model, tools=[pay, ship])
    await crash(lambda: keys)
    assert "Interrupted during pay" in (await chat.run.stopped("t")).notice

    await chat.say("what happened?")
    assert [turn["outcome"] for turn in await chat.turns()] == ["answered"]
    assert (len(keys), shipped, await chat.outcomes()) == (1, [], ["unknown", "interrupted"])
    assert "outcome is unknown" in model.results[0]
    assert model.saw[-1][-1] == ("user", "what happened?")
    assert "Interrupted during" not in str(model.saw)


@pytest.mark.parametrize(("action", "result", "attempts"), [("retry", "paid", 2), ("result", "by hand", 1)])
async def test_an_operator_can_retry_an_approved_effect_or_supply_its_result(converse, crash, action, result, attempts):
    pay, keys = hanging(approval=True)
    model = Scripted(call("pay"), "Done.")
    chat = await converse(model, tools=[pay])
    await chat.answer("allow")
    await crash(lambda: keys)
    await chat.run.stopped("t")

    await chat.run.resume("t", action, "by hand" if action == "result" else None)
    await chat.turns()
    assert (model.saw[-1][-1], keys) == (("result", result), [keys[0]] * attempts)


async def test_a_retry_is_good_for_one_attempt(converse, crash):
    pay, keys = hanging(times=2)
    chat = await converse(Scripted(call("pay"), "Done."), tools=[pay])
    await crash(lambda: keys)
    await chat.run.stopped("t")
    await chat.run.resume("t", "retry")
    await crash(lambda: len(keys) == 2)
    await chat.run.logged("t", "core/notice", 2)

    await chat.say("leave it")
    await chat.turns()
    assert (len(keys), await chat.outcomes()) == (2, ["unknown"])


@pytest.mark.parametrize(("found", "result", "attempts"), [("receipt 7", "receipt 7", 1), (RUN_AGAIN, "paid", 2)])
async def test_a_tool_that_can_recover_looks_itself_up_and_needs_nobody(converse, crash, found, result, attempts):
    pay, keys = hanging(recover=lambda input, ctx: found if ctx.idempotency_key == keys[0] else None)
    model = Scripted(call("pay"), "Done.")
    chat = await converse(model, tools=[pay])
    await crash(lambda: keys)

    await chat.turns()
    assert (model.results, len(keys), await chat.texts("notice")) == ([result], attempts, [])


@pytest.mark.parametrize("recover", [lambda input, ctx: None, lambda input, ctx: 1 / 0], ids=["unsure", "raises"])
async def test_a_recovery_that_cannot_tell_stops_the_task(converse, crash, recover):
    pay, keys = hanging(recover=recover)
    chat = await converse(Scripted(call("pay"), "Done."), tools=[pay])
    await crash(lambda: keys)
    assert (await chat.run.stopped("t")).stopped == "effect_in_flight"

    await chat.say("go on")
    await chat.turns()
    assert (len(keys), await chat.outcomes()) == (1, ["unknown"])


async def test_the_stop_button_ends_the_turn_of_a_stopped_task_which_then_converses_as_before(converse, crash):
    pay, keys = hanging()
    model = Scripted(call("pay"), "Hello again.")
    chat = await converse(model, tools=[pay])
    await crash(lambda: keys)
    await chat.run.stopped("t")

    await chat.stop()
    await chat.turns()
    await chat.say("hi")
    assert [turn["outcome"] for turn in await chat.turns(2)] == ["interrupted", "answered"]
    assert len(keys) == 1
    assert "may or may not" in model.results[0]


async def test_a_message_typed_before_the_crash_is_kept_and_the_effect_is_not_repeated(converse, crash):
    pay, keys = hanging()
    model = Scripted(call("pay"), "Done.")
    chat = await converse(model, tools=[pay])
    await until_async(lambda: keys)
    await chat.say("and then?")
    await crash(lambda: keys)
    await chat.run.logged("t", "core/notice")

    await chat.say("still there?")
    await until_async(lambda: ("user", "still there?") in model.saw[-1])
    assert await chat.texts("user") == ["hello", "and then?", "still there?"]
    assert (len(keys), await chat.outcomes()) == (1, ["unknown"])


async def test_a_question_beside_the_interrupted_effect_can_still_be_answered(converse, crash):
    pay, keys = hanging()
    model = Scripted([call("which"), call("pay")], "Done.")
    chat = await converse(model, tools=[tool(lambda: ask("Which?", ["a", "b"]), name="which"), pay])
    await crash(lambda: keys)
    await chat.run.stopped("t")

    await chat.say("go on")
    await chat.answer(data={"answers": {"q1": "b"}})
    await chat.turns()
    assert await chat.outcomes() == ["unknown", "ok"]


async def test_an_unattended_task_fails_instead_of_stopping_and_its_call_has_a_result(converse, crash):
    pay, keys = hanging()
    chat = await converse(Scripted(call("pay")), tools=[pay], options={"unattended": True})
    await crash(lambda: keys)

    task = await chat.run.task_once("t", lambda task: task.status == "ended")
    assert (task.error["code"], await chat.outcomes()) == ("needs_human", ["unknown"])


async def test_a_call_that_keeps_losing_its_worker_stops_the_task(converse, crash):
    read, keys = hanging("read", times=9, retry_safe=True)
    chat = await converse(Scripted(call("read"), "I give up."), tools=[read])
    for attempts in (1, 2, 3):
        await crash(lambda attempts=attempts: len(keys) == attempts)
    assert (await chat.run.stopped("t")).stopped == "crash_loop"

    await chat.say("skip it")
    await chat.turns()
    assert (len(keys), await chat.outcomes()) == (3, ["unknown"])


async def test_a_child_of_an_interrupted_call_is_created_only_with_its_result(converse, crash):
    attempts = []

    @tool(retry_safe=True)
    async def start(ctx):
        attempts.append(ctx.spawn("elsewhere"))
        if len(attempts) == 1:
            await asyncio.Event().wait()

    chat = await converse(Scripted(call("start"), "Done."), tools=[start])
    await crash(lambda: attempts)

    await chat.turns()
    assert [task.task_id for task in await chat.run.tasks(kind="elsewhere")] == attempts[1:]


async def test_what_on_event_asks_for_is_done_once_and_on_start_runs_for_each_claim(converse, crash):
    epochs, attempts = [], []

    class Echo(Plugin):
        async def on_start(self, ctx):
            epochs.append(ctx.epoch)

        async def on_event(self, ctx, event):
            ctx.notify(event.data["name"])
            attempts.append(event.data["name"])
            if len(attempts) == 2:
                await asyncio.Event().wait()

    chat = await converse(Scripted("unused"), None, plugins=[Echo()])
    await chat.run.signal("t", "one")
    await chat.run.signal("t", "two")
    await crash(lambda: len(attempts) == 2)

    await chat.run.logged("t", "core/notice", 2)
    task = await chat.rests()
    assert (attempts, await chat.texts("notice")) == (["one", "two", "two"], ["one", "two"])
    assert len(epochs) == len(set(epochs)) >= 2
    assert epochs[-1] == task.epoch
