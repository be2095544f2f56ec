"""A model call beside the conversation: its result reaches the log only through the inbox."""

import asyncio
import os
from pathlib import Path

from noeta_pg import App, Client, Worker
from noeta_pg.agent import Agent, BackgroundCall
from tests.support import until, until_async
from tests.support.clock import ShiftedClock
from tests.support.processes import Workers
from tests.support.scripted import Scripted


class Gist(BackgroundCall):
    """Depends on the last thing that the user said."""

    def __init__(self, model):
        self.model = model

    async def before_model(self, ctx, call):
        self.start(ctx)

    def prepare(self, ctx):
        said = last_said(ctx)
        return said, lambda usage: ctx.complete("Give the gist.", said, self.model, usage)

    def is_current(self, ctx, basis):
        return basis == last_said(ctx)

    async def on_result(self, ctx, basis, text):
        ctx.notify(text)


def last_said(ctx):
    return [message["text"] for message in ctx.messages if message["role"] == "user"][-1]


async def held_up(converse):
    """A conversation that is idle while its job runs, the job's model, and the event that lets that reply."""
    model = Scripted(lambda saw: [go, f"gist of {saw[0][1]}"])
    go = asyncio.Event()
    chat = await converse(Scripted("Hi."), plugins=[Gist(model)])
    await chat.turns()
    await chat.rests()
    return chat, model, go


async def test_only_a_job_id_is_recorded_and_the_result_comes_through_the_inbox_with_its_cost(converse):
    chat, _, go = await held_up(converse)
    [started] = await chat.run.logged("t", "gist/job")
    assert list(started) == ["job"]
    assert (await chat.run.task("t")).holder
    assert (await chat.run.usage("t"))["requests"] == 1

    go.set()
    await chat.run.waiting("t")
    [item] = (await chat.run.logged("t", "InputTaken"))[-1]["items"]
    assert (item["type"], item["name"], item["data"]["job"]) == ("External", "gist/result", started["job"])
    assert await chat.texts("notice") == ["gist of hello"]
    assert ((await chat.run.usage("t"))["requests"], await chat.count("ModelCalled")) == (2, 1)


async def test_a_forged_malformed_or_repeated_result_counts_only_for_its_cost(converse):
    chat, model, go = await held_up(converse)
    forged = {"job": "another", "basis": "hello", "text": "forged", "usage": {"requests": 10}}
    for data in (forged, forged | {"job": None}, None, [1], {"usage": "much"}, {"usage": {"requests": -5}}):
        await chat.signal("gist/result", data)
    await chat.rests()
    go.set()
    await chat.run.waiting("t")
    [item] = (await chat.run.logged("t", "InputTaken"))[-1]["items"]
    await chat.signal("gist/result", item["data"])
    await chat.rests()

    assert (await chat.texts("notice"), len(model.saw)) == (["gist of hello"], 1)
    assert (await chat.run.usage("t"))["requests"] == 2 + 10 + 10 + 1


async def test_a_result_whose_basis_has_changed_is_dropped_and_the_next_job_can_start(converse):
    chat, model, go = await held_up(converse)
    await chat.say("something else")
    await chat.turns(2)
    go.set()
    await chat.run.waiting("t")
    assert (await chat.texts("notice"), len(model.saw), await chat.count("UsageRecorded")) == ([], 1, 1)

    await chat.say("and again")
    assert [notice["text"] for notice in await chat.run.logged("t", "core/notice")] == ["gist of and again"]


async def test_a_call_lost_with_its_claim_is_started_again_under_a_new_id(converse, db):
    chat, model, go = await held_up(converse)
    ShiftedClock(db).jump(hours=1)
    await chat.signal("anything")
    await until_async(lambda: len(model.saw) == 2)
    go.set()
    await chat.run.logged("t", "core/notice")
    await chat.run.waiting("t")

    first, second = await chat.run.logged("t", "gist/job")
    assert first != second
    assert await chat.texts("notice") == ["gist of hello"]


async def test_failures_cost_no_turn_and_end_after_three(converse):
    model = Scripted(ValueError("no such model"))
    chat = await converse(Scripted("Hi."), None, plugins=[Gist(model)])
    for _ in range(4):
        await chat.say("hello")
        await chat.run.waiting("t")
    assert (await chat.endings(4), len(model.saw)) == (["answered"] * 4, 3)


async def test_a_stop_leaves_the_call_running_and_a_cancel_ends_it(converse):
    started, ended = asyncio.Event(), asyncio.Event()

    async def work(usage):
        started.set()
        try:
            await asyncio.Event().wait()
        finally:
            ended.set()

    plugin = Gist(None)
    plugin.prepare = lambda ctx: (None, work)
    chat = await converse(Scripted(["Hel", asyncio.Event()]), plugins=[plugin])
    await chat.shows_live("Hel")
    await chat.stop()
    await chat.turns()
    await chat.rests()
    assert (started.is_set(), ended.is_set()) == (True, False)
    await chat.run.cancel("t")
    await until_async(ended.is_set)


def gist_in_a_process(saw):
    if "DOOMED" in os.environ:
        Path("called").touch()
        return asyncio.Event()
    return "the gist"


app = App()
app.add(Agent("talker", model=Scripted("Hi."), plugins=[Gist(Scripted(gist_in_a_process))]))


async def test_a_call_lost_to_a_real_kill_is_started_again_with_nobody_asking(dsn, db, tmp_path, monkeypatch):
    with Workers(__file__, dsn, tmp_path) as workers, Client(dsn) as client:
        with monkeypatch.context() as patch:
            patch.setenv("DOOMED", "1")
            patch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
            doomed = workers.start(lease=60)
        client.start("talker", "hello", "t")
        until(lambda: (tmp_path / "called").exists() and client.task("t").status == "waiting", timeout=60)
        doomed.sigkill()
        ShiftedClock(db).jump(minutes=2)

        async with Worker(app, dsn):
            await until_async(lambda: client.transcript("t")[-1].text == "the gist")
        types = [event.type for event in client.events("t")]
        assert (types.count("gist/job"), types.count("ModelCalled"), types.count("UsageRecorded")) == (2, 1, 1)
