"""Calls that run together. The real kills are in tests/end_to_end/test_agent_kills.py."""

import asyncio
import threading
from collections import defaultdict

import pytest

from noeta_pg import App, current_step
from noeta_pg.agent import Agent, Park, Plugin, Verdict, ask, tool
from tests.support import until_async
from tests.support.running import running
from tests.support.scripted import Scripted, call


class Jobs:
    """The tools `together` and `alone`, whose calls run until they are let go."""

    def __init__(self, **options):
        self.begun, self.running, self._go = [], [], defaultdict(asyncio.Event)
        self.tools = [tool(self._run, name="together", parallel=True, **options), tool(self._run, name="alone")]

    async def _run(self, job: str):
        self.begun.append(job)
        self.running.append(job)
        try:
            await self._go[job].wait()
        finally:
            self.running.remove(job)
        return f"did {job}"

    def finish(self, jobs):
        for job in jobs:
            self._go[job].set()

    async def are(self, jobs):
        await until_async(lambda: self.running == list(jobs))


def together(jobs):
    return [call("together", job=job) for job in jobs]


async def test_adjacent_calls_overlap_others_keep_their_place_and_results_keep_their_order(converse):
    jobs, model = Jobs(), Scripted([*together("ab"), call("alone", job="c"), *together("de")], "Done.")
    chat = await converse(model, tools=jobs.tools)
    await jobs.are("ab")
    jobs.finish("b")
    await chat.run.logged("t", "ToolFinished")
    await jobs.are("a")
    jobs.finish("a")
    await jobs.are("c")
    jobs.finish("c")
    await jobs.are("de")
    jobs.finish("ed")

    await chat.turns()
    assert model.results == [f"did {job}" for job in "abcde"]


async def test_many_sync_calls_overlap_each_as_a_step_of_its_own(converse):
    everyone = threading.Barrier(40, timeout=20)

    @tool(parallel=True)
    def meet(ctx):
        everyone.wait()
        return current_step().idempotency_key == ctx.idempotency_key and ctx.idempotency_key

    model = Scripted([call("meet")] * 40, "Done.")
    chat = await converse(model, tools=[meet])
    await chat.turns()
    assert (await chat.outcomes(), len(set(model.results))) == (["ok"] * 40, 40)


async def test_a_call_that_raises_is_invalid_or_is_denied_costs_the_others_nothing(converse):
    class Guard(Plugin):
        async def gate(self, ctx, tool, input, verdict):
            return Verdict("deny") if input.get("job") == "x" else verdict

    jobs, broken = Jobs(), tool(lambda: 1 / 0, name="broken", parallel=True)
    model = Scripted([*together("a"), call("broken"), call("together"), *together("xb")], "Done.")
    chat = await converse(model, tools=[*jobs.tools, broken], plugins=[Guard()])
    await jobs.are("ab")
    await chat.run.logged("t", "ToolFinished", 3)
    jobs.finish("ab")
    await chat.turns()
    assert [result[:7] for result in model.results] == ["did a", "ZeroDiv", "Invalid", "Denied.", "did b"]


async def test_approvals_are_asked_together_and_each_is_allowed_edited_or_denied_alone(converse):
    jobs = Jobs(approval=True)
    jobs.finish("abcdz")
    model = Scripted([*together("abc"), call("alone", job="d")], "Done.")
    chat = await converse(model, tools=jobs.tools)
    await chat.request()
    assert await chat.open_requests() == ["call-1", "call-2", "call-3"]

    await chat.run.answer("t", "call-3", "allow", data={"arguments": {"job": "z"}})
    await chat.run.answer("t", "call-2", "deny")
    await chat.run.logged("t", "ToolFinished", 2)
    assert (await chat.open_requests(), jobs.begun) == (["call-1"], ["z"])
    await chat.answer("allow")
    await chat.turns()
    assert (jobs.begun, await chat.count("ApprovalAsked")) == (["z", "a", "d"], 3)
    assert model.results[:2] == ["did a", "The user denied this call."]


async def test_calls_that_are_allowed_in_one_transaction_run_together(converse, db):
    jobs = Jobs(approval=True)
    chat = await converse(Scripted(together("ab"), "Done."), tools=jobs.tools)
    await chat.request()
    db.execute("select noeta.answer(task_id, request_id, 'allow') from noeta.requests")
    await jobs.are("ab")


async def test_parks_and_children_of_calls_that_overlap_are_each_their_own(converse):
    everyone = asyncio.Barrier(3)

    @tool(parallel=True, resume=lambda input, ctx, outcome: outcome.items[0]["result"])
    async def delegate(ctx, job: str):
        await everyone.wait()
        return Park("children", [ctx.spawn("echo", job)])

    @tool(parallel=True)
    async def which():
        await everyone.wait()
        return ask("Which?")

    class Echoes(Plugin):
        needs = (Agent("echo", model=Scripted(lambda saw: saw[0][1])),)

    model = Scripted([call("delegate", job="a"), call("which"), call("delegate", job="b")], "Done.")
    chat = await converse(model, tools=[delegate, which], plugins=[Echoes()])
    await chat.run.logged("t", "ToolFinished", 2)
    await chat.answer(data="this")
    await chat.turns()
    assert (model.results[::2], "this" in model.results[1]) == (["a", "b"], True)


@pytest.mark.parametrize("turn_only", [True, False], ids=["stop", "cancel"])
async def test_a_stop_cancels_those_that_run_and_every_call_has_one_result(converse, turn_only):
    jobs = Jobs(approval=lambda input: input["job"] == "c")
    chat = await converse(Scripted([*together("abcd"), call("alone", job="e")]), tools=jobs.tools)
    await jobs.are("abd")
    jobs.finish("b")
    await chat.run.logged("t", "ToolFinished")
    await chat.run.cancel("t", turn_only=turn_only)

    assert await chat.endings() == ["interrupted"]
    results = [(entry.data["call_id"][-1], "may or may not" in entry.text) for entry in await chat.entries("tool")]
    assert results == [("2", False), ("1", True), ("3", False), ("4", True), ("5", False)]
    assert (jobs.running, jobs.begun) == ([], ["a", "b", "d"])


async def test_an_error_that_fails_the_turn_lets_the_effects_that_have_begun_finish(converse):
    jobs, failed = Jobs(), asyncio.Event()

    class Flaky(Plugin):
        async def tools(self, ctx):
            if "ToolStarted" in await chat.run.types("t"):
                await jobs.are("a")
                failed.set()
                raise OSError
            return []

    chat = await converse(Scripted(together("ab")), None, tools=jobs.tools, plugins=[Flaky()])
    await chat.say("go")
    await failed.wait()
    await chat.run.task("t")
    jobs.finish("a")
    assert (await chat.endings(), await chat.outcomes()) == (["plugin_error"], ["ok", "interrupted"])


async def test_a_worker_that_drains_finishes_those_that_run_and_begins_no_more(dsn):
    jobs, model, app = Jobs(), Scripted([*together("ab"), call("alone", job="c")], "Done."), App()
    app.add(Agent("a", model=model, tools=jobs.tools, one_shot=True))

    async def finish_once_draining(worker):
        await until_async(lambda: worker._host.draining)
        jobs.finish("abc")

    async with running(app, dsn, grace=20) as run:
        await run.start("a", "go", "t")
        await jobs.are("ab")
        finishing = asyncio.create_task(finish_once_draining(run.worker))
    await finishing
    assert jobs.begun == ["a", "b"]

    async with running(app, dsn) as run:
        await run.result("t")
    assert (model.results, jobs.begun) == (["did a", "did b", "did c"], ["a", "b", "c"])


async def test_after_a_crash_retry_safe_calls_run_together_again_and_a_finished_one_does_not(converse, crash):
    jobs, model = Jobs(retry_safe=True), Scripted(together("abc"), "Done.")
    chat = await converse(model, tools=jobs.tools)
    jobs.finish("b")
    await chat.run.logged("t", "ToolFinished")
    await crash(lambda: jobs.running == ["a", "c"])
    await until_async(lambda: len(jobs.begun) == 5)
    jobs.finish("ac")
    await chat.turns()
    assert (model.results, "".join(jobs.begun)) == (["did a", "did b", "did c"], "abcac")


async def test_after_a_crash_a_call_that_needs_a_person_does_not_cut_short_one_that_runs_again(converse, crash):
    safe, unsure = Jobs(retry_safe=True), Jobs(recover=lambda input, ctx: None)
    unsure.tools[0].name = "unsure"
    model = Scripted([*together("a"), call("unsure", job="b")], "Done.")
    chat = await converse(model, tools=[safe.tools[0], unsure.tools[0]])
    await crash(lambda: safe.running and unsure.running)
    await until_async(lambda: len(safe.begun) == 2)
    safe.finish("a")
    await chat.run.stopped("t")

    await chat.say("go on")
    await chat.turns()
    assert (await chat.outcomes(), unsure.begun) == (["ok", "unknown"], ["b"])
