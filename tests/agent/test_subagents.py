"""The Subagents plugin: children, their reports, and messages between tasks."""

import asyncio

import pytest

from noeta_pg import App
from noeta_pg.agent import Agent, tool
from noeta_pg.agent.plugins import Subagents
from tests.support import until_async
from tests.support.clock import ShiftedClock
from tests.support.scripted import Scripted, call

pay = tool(lambda: "paid", name="pay", approval=True)


def helpers(*script, options=None, **settings):
    return [Subagents([Agent("helper", model=Scripted(*script), **settings)], **options or {})]


def start(prompt="help", **options):
    return call("Agent", prompt=prompt, **options)


def send(to, message="psst", **options):
    return call("SendMessage", to=to, message=message, **options)


async def children(chat, count=1):
    return [child["child_id"] for child in await chat.run.logged(chat.task_id, "ChildSpawned", count)]


async def ended(chat, task_id):
    return await chat.run.task_once(task_id, lambda task: task.status == "ended")


async def test_foreground_calls_park_unheld_while_their_children_run_side_by_side(converse, db):
    gates = {"a": asyncio.Event(), "b": asyncio.Event()}
    model = Scripted([start("a"), start("b")], "Both done.")
    chat = await converse(model, plugins=helpers(lambda saw: [f"did {saw[0][1]}", gates[saw[0][1]]]))
    _, b = await children(chat, 2)
    assert (await chat.rests()).holder is None

    gates["b"].set()
    child = await ended(chat, b)
    assert (child.parent_id, child.root_id, child.result, len(model.saw)) == ("t", "t", "did b", 1)
    gates["a"].set()
    await chat.turns()
    assert model.results == ["did a", "did b"]
    assert db.execute("select noeta.usage('t') as usage").fetchone()["usage"]["requests"] == 4


async def test_a_childs_failure_is_its_calls_result(converse):
    model = Scripted(start(), "Pity.")
    chat = await converse(model, plugins=helpers(ValueError("no brain")))
    await chat.turns()
    assert (await chat.outcomes(), model.results) == (["failed"], ["The subagent failed: model_error: no brain"])


async def test_a_workflow_can_be_a_subagent(converse):
    @App().workflow
    async def count(ctx, text):
        """Counts words."""
        return {"words": len(text.split())}

    model = Scripted([start("one two", agent="count"), start(agent="nobody")], "Two.")
    await (await converse(model, plugins=[Subagents([count])])).turns()
    assert model.results == ['{"words": 2}', "ValueError: agent must be one of: count"]
    assert "- count: Counts words." in model.requests[0][1].function_tools[0].description


async def test_a_background_call_returns_at_once_and_the_report_comes_as_a_message(converse):
    gate = asyncio.Event()
    model = Scripted(start(run_in_background=True), "Started.", "Read it.")
    chat = await converse(model, plugins=helpers(["found it", gate]))
    await chat.turns()
    [child] = await children(chat)
    assert child in model.results[0]

    gate.set()
    await chat.turns(2)
    [_, report] = await chat.entries("user")
    assert (report.text, report.data["origin"]) == (f"Subagent {child} has ended.\nfound it", "system")


async def test_an_enormous_background_report_is_cut_short(converse):
    chat = await converse(Scripted(start(run_in_background=True), "Ok."), plugins=helpers("x" * 900_000))
    await chat.run.logged("t", "MessageAdded", 2)
    [_, report] = await chat.texts("user")
    assert 100_000 < len(report) < 210_000


async def test_nothing_under_a_background_child_can_ask(converse):
    inner = Subagents([Agent("payer", model=Scripted(call("pay")), tools=[pay])])
    plugins = helpers(start(), lambda saw: saw[-1][1], plugins=[inner])
    chat = await converse(Scripted(start(run_in_background=True), "Ok."), plugins=plugins)
    await chat.run.logged("t", "MessageAdded", 2)
    assert "The subagent failed: needs_human" in (await chat.texts("user"))[1]


async def test_a_childs_approval_shows_under_its_root(converse):
    model = Scripted(start(), "Done.")
    chat = await converse(model, plugins=helpers(call("pay"), lambda saw: saw[-1][1], tools=[pay]))
    request = await chat.answer("allow")
    await chat.turns()
    assert ([request.task_id], request.root_id, model.results) == (await children(chat), "t", ["paid"])


async def test_depth_and_width_are_limited(converse):
    model = Scripted([start(), start()], lambda saw: " | ".join(text for role, text in saw if role == "result"))
    chat = await converse(model, plugins=[Subagents(max_depth=1, max_width=1)])
    await chat.turns()
    assert "only 1 deep" in model.results[0]
    assert "which is the limit" in model.results[1]
    assert len(await chat.run.tasks()) == 2


async def test_a_stop_cancels_the_children_that_are_waited_for_and_the_tasks_end_cancels_the_rest(converse):
    model = Scripted([start(run_in_background=True), start()], "Ok.")
    chat = await converse(model, plugins=helpers(["working", asyncio.Event()]))
    background, foreground = await children(chat, 2)
    await chat.stop()
    assert (await ended(chat, foreground)).outcome == "cancelled"
    await chat.rests()
    assert ((await chat.run.task(background)).outcome, len(model.saw)) == (None, 1)

    await chat.run.cancel("t")
    assert (await ended(chat, background)).outcome == "cancelled"


async def test_a_task_that_ends_with_its_answer_is_warned_that_a_background_child_ends_with_it(converse):
    model = Scripted(start(run_in_background=True), lambda saw: saw[-1][1])
    chat = await converse(model, plugins=helpers(["working", asyncio.Event()]), one_shot=True)
    assert "final answer first, it is cancelled" in await chat.run.result("t")
    assert (await ended(chat, *await children(chat))).outcome == "cancelled"


async def test_a_child_can_write_to_its_parent_who_is_told_that_no_person_did(converse):
    model = Scripted(start(), "Ok.")
    chat = await converse(model, plugins=helpers(send("parent"), "done", plugins=[Subagents()]))
    await chat.turns()
    [child], [_, message] = await children(chat), await chat.entries("user")
    assert (message.text, message.data["origin"]) == ("psst", "task")
    assert child in model.saw[-1][-1][1]


async def test_a_message_that_cannot_be_sent_goes_back_to_the_model(converse):
    model = Scripted([send("nobody"), send("t"), send("secret"), send("over"), send("parent")], "Oh.")
    chat = await converse(model, None, plugins=[Subagents(may_message=lambda ctx, to: to != "secret")])
    await (await converse(Scripted("Bye."), task_id="over", one_shot=True)).run.result("over")
    await chat.say("go")
    await chat.turns()
    for cause, result in zip(
        ["no such task", "may not", "may not", "has ended", "no such"], model.results, strict=True
    ):
        assert cause in result


@pytest.mark.parametrize("in_time", [True, False])
async def test_a_notice_comes_once_when_the_receiver_goes_idle_unless_it_has_expired(converse, db, in_time):
    clock = ShiftedClock(db)
    peer = await converse(Scripted(call("pay"), "Paid."), None, task_id="peer", tools=[pay], plugins=[Subagents()])
    chat = await converse(Scripted(send("peer", notify_when_idle=True), "Ok."), plugins=[Subagents()])
    await chat.turns()
    await peer.request()
    assert (await chat.rests()).ready_at

    if not in_time:
        clock.jump(hours=13)
        await chat.turns(2)
    await peer.answer("allow")
    await peer.say("again")
    await peer.turns(2)
    await peer.rests()
    assert (await chat.rests()).ready_at is None
    notice = "Task peer is idle now." if in_time else "Task peer did not go idle in time, so no notice will come."
    assert await chat.texts("user") == ["hello", notice]


async def test_a_subagent_has_its_parents_tenant_and_context_and_deps_of_its_own(converse):
    made = []
    model = Scripted(start(), "Done.")
    plugins = helpers("ok", deps=lambda ctx: made.append((ctx.tenant, ctx.context, ctx.parent_id)))
    chat = await converse(model, plugins=plugins, options={"tenant": "acme", "context": {"user": 7}})
    await chat.turns()
    assert made == [("acme", {"user": 7}, "t")]


@pytest.mark.parametrize(
    ("share", "hold", "at_once"),
    [(False, False, 3), (True, False, 1), (True, True, 1)],
    ids=["free", "shared", "held"],
)
async def test_subagents_can_be_held_to_their_parents_concurrency(converse, share, hold, at_once):
    begun, go = [], asyncio.Event()
    model = Scripted([start("a"), start("b"), start("c")], "Done.")
    plugins = helpers(lambda saw: begun.append(saw) or ["did", go], options={"share_concurrency": share})
    concurrency = {"key": "acme", "limit": 1, "hold": hold}
    chat = await converse(model, plugins=plugins, options={"concurrency": concurrency})
    await until_async(lambda: len(begun) >= at_once)

    # By the time that the worker has run a later task, it has passed over the children that it may not run.
    await chat.run.start("agent-t", None, "later")
    await chat.run.waiting("later")
    statuses = [task.status for task in await chat.run.tasks(kind="helper")]
    assert (statuses.count("running"), len(statuses)) == (at_once, 3)
    go.set()
    await chat.turns()
    assert model.results == ["did"] * 3


async def test_a_subagent_with_an_output_type_reports_json(converse):
    model = Scripted(start(), "Done.")
    chat = await converse(model, plugins=helpers(call("final_result", response=[1, 2]), output_type=list[int]))
    await chat.turns()
    assert model.results == ["[1, 2]"]
