"""A turn: the model, its tools, and how it ends."""

import asyncio
from datetime import timedelta

import pytest
from pydantic_ai.exceptions import ModelHTTPError
from pydantic_ai.messages import ModelMessagesTypeAdapter

from noeta_pg import Event
from noeta_pg.agent import Agent, Park, tool
from noeta_pg.agent._next import next_action
from tests.support.scripted import Scripted, call


@tool(retry_safe=True)
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


async def test_a_turn_calls_tools_until_the_model_answers_and_then_the_task_waits_for_input(converse):
    model = Scripted(["Let me see. ", call("add", a=1, b=2)], "It is 3.")
    chat = await converse(model, "1 + 2?", tools=[add])

    task = await chat.rests()
    assert (task.wait, task.holder) == ({"on": "input"}, None)
    assert model.saw[-1] == [("user", "1 + 2?"), ("assistant", "Let me see. "), ("call", "add"), ("result", "3")]
    assert [(entry.role, entry.text) for entry in await chat.run.transcript("t")] == [
        ("user", "1 + 2?"),
        ("assistant", "Let me see. "),
        ("tool", "3"),
        ("assistant", "It is 3."),
        ("turn_end", None),
    ]


async def test_with_no_first_message_or_a_blank_one_no_model_is_called(converse):
    chat = await converse(model := Scripted("Hi."), None)
    await chat.say(" \n")
    await chat.rests()
    assert model.saw == []

    await chat.say("a\0b")
    await chat.turns()
    assert model.saw == [[("user", "a\ufffdb")]]


async def test_a_one_shot_task_ends_with_its_answer_or_its_error(converse):
    good = await converse(Scripted("Done."), one_shot=True)
    assert await good.run.result("t") == "Done."

    bad = await converse(Scripted(ModelHTTPError(400, "m")), task_id="bad", one_shot=True)
    task = await bad.run.task_once("bad", lambda task: task.status == "ended")
    assert (task.outcome, task.error["code"]) == ("failed", "model_error")


async def test_provider_errors_back_off_and_then_fail_the_turn_but_not_the_conversation(converse):
    model = Scripted(lambda saw: "Back." if saw[-1] == ("user", "again") else ModelHTTPError(503, "m"))
    chat = await converse(model, retries=2, backoff=0.05)
    assert await chat.endings() == ["model_error"]
    first, second, third = [event.at for event in await chat.run.events("t") if event.type == "ModelCalled"]
    assert second - first >= timedelta(seconds=0.05)
    assert third - second >= timedelta(seconds=0.1)

    await chat.say("again")
    assert await chat.endings(2) == ["model_error", "answered"]


async def test_a_backoff_holds_no_worker_is_not_cut_short_by_a_message_and_can_be_stopped(converse):
    model = Scripted(lambda saw: "Back." if len(saw) > 1 else ModelHTTPError(429, "m"))
    chat = await converse(model, backoff=200)
    await chat.rests()
    await chat.say("well?", "now")
    task = await chat.rests()
    assert (task.wait["on"], task.holder, len(model.saw)) == ("timer", None, 1)

    await chat.stop()
    assert await chat.endings(2) == ["interrupted", "answered"]


async def test_an_error_that_a_retry_cannot_cure_fails_the_turn_from_the_log_alone(converse):
    from_log = Agent("a", model=Scripted("Hi."))
    chat = await converse(model := Scripted(ModelHTTPError(401, "m")))
    [turn] = await chat.turns()
    assert len(model.saw) == 1
    assert "401" in turn["error"]["message"]

    state, events = from_log.initial(), await chat.run.events("t")
    for event in events[: [event.type for event in events].index("TurnEnded")]:
        state = from_log.fold(state, Event(event.type, event.data, event.seq))
    assert next_action(state, from_log._limits) == ("failed", turn["error"])


@pytest.mark.parametrize(
    ("limit", "code", "calls"), [({"max_steps": 3}, "step_limit", 3), ({"max_tokens": 1}, "token_limit", 1)]
)
async def test_each_turn_has_its_limits(converse, limit, code, calls):
    chat = await converse(model := Scripted(call("add", a=1, b=1)), tools=[add], **limit)
    await chat.say("again")
    assert await chat.endings(2) == [code, code]
    assert len(model.saw) == 2 * calls
    assert await chat.outcomes() == ["ok"] * 2 * calls


async def test_usage_adds_up_over_a_tree(converse):
    async def delegate(ctx):
        return Park("children", [ctx.spawn(ctx.agent, "part")])

    model = Scripted(lambda saw: "Part done." if saw[0] == ("user", "part") else call("delegate"), "All done.")
    chat = await converse(model, tools=[delegate], one_shot=True)
    [ended] = await chat.run.logged("t", "TaskEnded")
    [turn] = await chat.turns()
    total = await chat.run.usage("t")
    assert (turn["usage"]["requests"], total["requests"]) == (2, 3)
    assert total["output_tokens"] > turn["usage"]["output_tokens"] > 0
    assert ended["usage"] == total


async def test_the_request_after_a_resume_is_byte_for_byte_the_one_without(converse):
    async def last_request(task_id, approval):
        @tool(approval=approval)
        def echo(zebra: float, a: str):
            return {"zebra": zebra, "a": a}

        model = Scripted(["Né\0e ", call("echo", '{"zebra":  1e2, "a": "\\u00e9"}')], "Done.")
        chat = await converse(model, task_id=task_id, tools=[echo], instructions="Be brief.")
        if approval:
            await chat.answer("allow")
        await chat.turns()
        claims = {event.epoch for event in await chat.run.events(task_id) if event.type == "ModelCalled"}
        assert len(claims) == 1 + approval
        return ModelMessagesTypeAdapter.dump_json(model.requests[-1][0])

    resumed, unbroken = await asyncio.gather(last_request("resumed", True), last_request("unbroken", False))
    assert resumed == unbroken
    assert b"Be brief." in resumed
    assert b'zebra\\":  1e2' in resumed


async def test_the_log_holds_each_message_once_and_grows_linearly(converse, db):
    def reply(saw):
        return f"reply-{len(saw)}." if saw[-1][0] == "result" else call("add", a=1, b=1)

    chat = await converse(Scripted(reply), None, tools=[add])
    sizes = []
    for batch in range(3):
        for number in range(batch * 10, batch * 10 + 10):
            await chat.say(f"message-{number}.")
        await chat.turns(batch * 10 + 10)
        await chat.rests()
        log = db.execute("select string_agg(data::text, '') as text from noeta.events").fetchone()["text"]
        sizes.append(len(log))

    assert sizes[2] - sizes[1] < 1.15 * sizes[0]
    for text in await chat.texts("user", "assistant"):
        assert not text or log.count(text) == 1


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"model": None}, "model must be"),
        ({"max_steps": 0}, "max_steps"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"tools": [add, add]}, "two tools named 'add'"),
        ({"tools": [lambda: 1]}, "tool names"),
        ({"plugins": [object]}, "instances of Plugin"),
    ],
)
def test_a_bad_setting_is_refused_at_once(settings, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        Agent("a", **{"model": "test", **settings})
