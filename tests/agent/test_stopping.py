"""A stop ends the turn, and a cancel the task. Both act at once, and leave every call with one result."""

import asyncio
import threading

import pytest

from noeta_pg import NoSuchRequest
from noeta_pg.agent import Park, ask, tool
from tests.support import until_async
from tests.support.scripted import Scripted, call

INTERRUPTED = "[Request interrupted by user]"


async def forever():
    await asyncio.Event().wait()


async def delegate(ctx, wait: bool = True):
    child = ctx.spawn("nobody-runs-this")
    return Park("children", [child]) if wait else child


async def test_streamed_text_stays_and_a_message_sent_with_the_stop_is_answered_in_a_new_turn(converse, db):
    chat = await converse(model := Scripted(["Once ", "upon", asyncio.Event()], "The end."))
    await chat.shows_live("Once upon")
    db.execute("select noeta.say('t', 'shorter', 'now'), noeta.cancel('t', turn_only => true)")
    assert await chat.endings(2) == ["interrupted", "answered"]
    assert model.saw[1] == [("user", "hello"), ("assistant", "Once upon"), ("user", INTERRUPTED), ("user", "shorter")]
    assert await chat.texts("live") == []


async def test_a_half_streamed_call_never_runs_but_what_it_cost_is_recorded(converse):
    chat = await converse(Scripted([call("forever"), " ", asyncio.Event()]), tools=[forever])
    await chat.shows_live(" ")
    await chat.stop()
    [turn] = await chat.turns()
    assert await chat.texts("user", "assistant", "tool") == ["hello", INTERRUPTED]
    assert turn["usage"]["input_tokens"] > 0
    assert await chat.run.usage("t") == turn["usage"]


async def test_a_running_tool_is_cancelled_and_only_unfinished_calls_are_interrupted(converse):
    started, cancelled = asyncio.Event(), asyncio.Event()

    async def slow():
        started.set()
        try:
            await forever()
        finally:
            cancelled.set()

    model = Scripted([call("quick"), call("slow"), call("quick")], "Stopped.")
    chat = await converse(model, tools=[slow, tool(lambda: "Done.", name="quick")])
    await until_async(started.is_set)
    await chat.stop()
    assert (await chat.rests()).wait == {"on": "input"}
    assert cancelled.is_set()
    assert await chat.outcomes() == ["ok", "interrupted", "interrupted"]

    await chat.say("what happened?")
    await chat.turns(2)
    assert "may or may not have taken effect" in model.results[1]
    assert "before this call ran" in model.results[2]


async def test_a_sync_tool_is_left_behind_and_its_late_result_dropped(converse):
    threads, go = [], threading.Event()

    def block():
        threads.append(threading.current_thread())
        go.wait(20)

    chat = await converse(Scripted(call("block"), "Hi."), tools=[block])
    await until_async(lambda: threads)
    await chat.stop()
    await chat.turns()
    assert threads[0].is_alive()
    go.set()
    await until_async(lambda: not threads[0].is_alive())
    await chat.say("hi")
    await chat.turns(2)
    assert await chat.outcomes() == ["interrupted"]


async def test_a_tool_that_swallows_the_stop_keeps_its_result_and_the_turn_still_ends(converse):
    started = asyncio.Event()

    async def stubborn():
        started.set()
        try:
            await forever()
        except asyncio.CancelledError:
            return "Half done."

    chat = await converse(Scripted([call("stubborn"), call("stubborn")]), tools=[stubborn])
    await until_async(started.is_set)
    await chat.stop()
    assert await chat.endings() == ["interrupted"]
    assert await chat.outcomes() == ["ok", "interrupted"]


async def test_parked_calls_are_withdrawn_and_only_the_children_they_wait_for_are_cancelled(converse, db):
    tools = [delegate, tool(lambda: ask("Which?"), name="which"), tool(forever, approval=True)]
    calls = [call("delegate", wait=False), call("delegate"), call("which"), call("forever")]
    chat = await converse(Scripted(calls, ["Hm", asyncio.Event()]), tools=tools)
    assert await chat.open_requests() == ["call-3", "call-4"]
    await chat.say("instead")
    await chat.stop()

    await chat.shows_live("Hm")  # The next turn runs, and no later wait has yet left the requests out.
    with pytest.raises(NoSuchRequest):
        await chat.run.answer("t", "call-4", "allow")
    assert await chat.outcomes() == ["ok", "interrupted", "interrupted", "interrupted"]
    _, awaited = await chat.run.logged("t", "ChildSpawned", 2)
    cancels = db.execute("select task_id, item from noeta.inbox where task_id <> 't'").fetchall()
    assert [(row["task_id"], row["item"]["type"]) for row in cancels] == [(awaited["child_id"], "Cancel")]


async def test_a_call_allowed_together_with_a_stop_does_not_start(converse, db):
    chat = await converse(Scripted(call("forever")), tools=[tool(forever, approval=True)])
    await chat.rests()
    db.execute("select noeta.answer('t', 'call-1', 'allow'), noeta.cancel('t', turn_only => true)")
    assert await chat.endings() == ["interrupted"]
    assert await chat.count("ToolStarted") == 0


async def test_stopping_an_idle_task_does_not_swallow_the_next_message(converse, db):
    chat = await converse(Scripted("Hi."))
    await chat.rests()
    await chat.stop()
    await chat.rests()
    db.execute("select noeta.cancel('t', turn_only => true), noeta.say('t', 'again')")
    assert await chat.endings(2) == ["answered", "answered"]
    assert await chat.texts("user") == ["hello", "again"]


@pytest.mark.parametrize(
    ("line", "after", "count", "outcomes"),
    [
        (["Hm", asyncio.Event()], "ModelCalled", 1, []),
        ([call("delegate"), call("forever")], "ToolStarted", 2, ["interrupted"] * 2),
        ([call("delegate")], "Waiting", 1, ["interrupted"]),
    ],
    ids=["streaming", "running", "parked"],
)
async def test_a_cancel_closes_the_turn_and_ends_the_task(converse, line, after, count, outcomes):
    chat = await converse(model := Scripted(line), tools=[delegate, forever])
    await chat.run.logged("t", after, count)
    await chat.say("never answered")
    await chat.run.cancel("t", "closing time")
    task = await chat.run.task_once("t", lambda task: task.status == "ended")
    assert (task.outcome, task.error["message"]) == ("cancelled", "closing time")
    assert (await chat.endings(), await chat.outcomes()) == (["interrupted"], outcomes)
    assert len(model.saw) <= 1
