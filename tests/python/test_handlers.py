"""The public handler interface: fold, step and snapshot."""

import asyncio
from datetime import timedelta

import psycopg
import pytest

from noeta_pg import App, Event, Handler, TaskFailed
from noeta_pg.worker._kernel import Kernel
from tests.support import until_async
from tests.support.running import running


class Tally(Handler):
    """Counts words, in the order first seen, and reports the counts after each batch."""

    kind = "tally"
    snapshot_version = 1
    snapshot_every = 1

    def __init__(self):
        self.folded = []

    def initial(self):
        return {"counts": {}, "reported": True, "waits": 0}

    def fold(self, state, event):
        self.folded.append(event.seq)
        if event.type == "InputTaken":
            for item in event.data["items"]:
                word = item["message"][:10]
                state["counts"][word] = state["counts"].get(word, 0) + 1
            state["reported"] = False
        state["reported"] |= event.type == "Report"
        state["waits"] += event.type == "Waiting"
        return state

    async def step(self, state, claim):
        report = [] if state["reported"] else [Event("Report", [list(state["counts"].items()), state["waits"]])]
        await claim.append(*report, wait={"on": "input"})


def app_of(handler):
    app = App()
    app.add(handler)
    return app


async def tally(handler, dsn, task_id, words):
    async with running(app_of(handler), dsn) as run:
        await run.start("tally", task_id=task_id)
        await run.waiting(task_id)
        for word in words:
            await run.say(task_id, word)
            await run.waiting(task_id)
        return (await run.logged(task_id, "Report"))[-1], run.worker.counters


async def test_folding_from_a_snapshot_equals_folding_from_the_start(dsn):
    words = ["zebra", "a", "zebra", "mm"]
    cached, plain = Tally(), Tally()
    plain.snapshot_version = None
    expected = [[["zebra", 2], ["a", 1], ["mm", 1]], 4]
    assert (await tally(cached, dsn, "cached", words))[0] == expected
    assert (await tally(plain, dsn, "plain", words))[0] == expected
    assert (cached.folded.count(1), plain.folded.count(1)) == (1, 5)


async def test_a_snapshot_of_another_version_is_ignored(dsn):
    await tally(Tally(), dsn, "t", ["a"])
    newer = Tally()
    newer.snapshot_version = 2
    newer.load = lambda data: {**data, "counts": {"wrong": 1}} if newer.folded.count(1) == 0 else data
    assert (await tally(newer, dsn, "t", ["a"]))[0] == [[["a", 2]], 2]


async def test_a_state_that_json_would_change_gets_no_snapshot(dsn):
    handler = Tally()
    handler.dump = lambda state: {**state, "pair": (1, 2)}
    report, counters = await tally(handler, dsn, "t", ["a"])
    assert report == [[["a", 1]], 1]
    assert counters["snapshot_skipped"] == 2


async def test_a_log_of_many_megabytes_is_folded_whole(dsn, db):
    db.execute("select noeta.start('tally', task_id => 't')")
    db.execute("select noeta.say('t', repeat('x', 3000000)) from generate_series(1, 5)")
    handler = Tally()
    handler.snapshot_version = None
    assert (await tally(handler, dsn, "t", ["a"]))[0] == [[["x" * 10, 5], ["a", 1]], 1]


async def fail_in_a_group(state, claim):
    async def fail():
        raise KeyError

    async with asyncio.TaskGroup() as group:
        group.create_task(fail())


@pytest.mark.parametrize(
    ("part", "broken", "message"),
    [
        ("fold", lambda state, event: 1 / 0, "ZeroDivisionError"),
        ("step", fail_in_a_group, "ExceptionGroup"),
        ("step", lambda state, claim: claim.keep(asyncio.sleep), "not awaited"),
        ("step", lambda state, claim: asyncio.sleep(0), "logged nothing"),
        ("step", lambda state, claim: claim.append(wiat={}), 'unknown key "wiat"'),
    ],
)
async def test_a_broken_handler_fails_its_task_with_the_cause(dsn, part, broken, message):
    handler = Tally()
    setattr(handler, part, broken)
    async with running(app_of(handler), dsn) as run:
        with pytest.raises(TaskFailed, match=message):
            await run.result(await run.start("tally"))


class Turns(Handler):
    kind = "turns"

    def __init__(self):
        self.working = asyncio.Event()

    def initial(self):
        return []

    def fold(self, state, event):
        return state + [item["type"] for item in event.data["items"]] if event.type == "InputTaken" else state

    async def step(self, state, claim):
        if not state:
            self.working.set()
            await asyncio.Event().wait()
        await claim.append(Event("Saw", state), wait={"on": "input"})


@pytest.mark.parametrize("options", [{}, {"listen": False, "poll": 0.05}], ids=["listening", "polling"])
async def test_a_turn_only_cancel_interrupts_the_step_and_a_full_one_ends_the_task(dsn, options):
    handler = Turns()
    async with running(app_of(handler), dsn, **options) as run:
        await run.start("turns", task_id="t")
        await until_async(handler.working.is_set)
        await run.cancel("t", turn_only=True)
        assert await run.logged("t", "Saw") == [["Cancel"]]
        await run.cancel("t")
        with pytest.raises(TaskFailed, match="was cancelled"):
            await run.result("t")


class Keeper(Turns):
    """Keeps its claim from the start, and logs what it has taken at each step. A message sets a timer."""

    kind = "keeper"

    def __init__(self):
        self.kept, self.lost = {}, []

    async def step(self, state, claim):
        if claim.cancelled or claim.kept_lost:
            return await claim.append(end={"outcome": "completed", "result": claim.kept_lost})
        if claim.task_id not in self.kept:
            self.kept[claim.task_id] = claim.keep(lambda: self.lost.append(claim.task_id))
        soon = (claim.now() + timedelta(seconds=0.2)).isoformat()
        timers = [{"name": "soon", "at": soon}] if state[-1:] == ["Say"] else []
        return await claim.append(Event("Saw", state), timers=timers, wait={"on": "input"})


@pytest.mark.parametrize("trouble", [None, "polling", "lost replies"])
async def test_a_kept_task_takes_no_slot_and_gets_its_deliveries_and_timers(dsn, monkeypatch, trouble):
    append_many = Kernel.append_many

    async def lose_the_reply(self, *arguments):
        await append_many(self, *arguments)
        raise psycopg.OperationalError("the connection is lost")

    if trouble == "lost replies":
        monkeypatch.setattr(Kernel, "append_many", lose_the_reply)
    handler = Keeper()
    options = {"listen": False, "poll": 0.05} if trouble == "polling" else {}
    async with running(app_of(handler), dsn, concurrency=1, **options) as run:
        for task_id in "ab":
            await run.logged(await run.start("keeper", task_id=task_id), "Saw")
        before = await run.task("a")
        await run.say("a", "hello")
        assert (await run.logged("a", "Saw", 3))[-1] == ["Say", "TimerFired"]
        after = await run.task("a")
        assert (after.status, after.holder, after.epoch) == ("waiting", run.worker.name, before.epoch)

        handler.kept["a"].let_go()
        await run.waiting("a")
        for task_id in "ab":
            await run.cancel(task_id)
            assert await run.result(task_id) is False
        await until_async(lambda: handler.lost)
        assert handler.lost == ["b"]
        assert not run.worker.counters["suspended_without_wake"]


async def test_a_shutdown_stops_what_was_kept_and_the_task_learns_of_it_at_its_next_wake(dsn):
    handler = Keeper()
    async with running(app_of(handler), dsn) as run:
        await run.logged(await run.start("keeper", task_id="t"), "Saw")
    assert (handler.lost, run.worker.counters["claim_lost"]) == (["t"], 0)
    async with running(app_of(handler), dsn) as run:
        assert (await run.waiting("t")).epoch == (await run.events("t"))[1].epoch
        await run.say("t", "hello")
        assert await run.result("t") is True
        assert "StepAttemptAbandoned" not in await run.types("t")


async def test_a_kept_claim_outlasts_a_database_restart(server):
    handler = Keeper()
    async with running(app_of(handler), server.dsn) as run:
        await run.logged(await run.start("keeper", task_id="t"), "Saw")
        await asyncio.to_thread(server.restart, "immediate")
        await run.say("t", "hello")
        assert (await run.logged("t", "Saw", 3))[-1] == ["Say", "TimerFired"]
        assert handler.lost == []


def test_an_app_refuses_what_it_could_not_run():
    app = app_of(Tally())
    with pytest.raises(ValueError, match="already has"):
        app.add(Tally())
    with pytest.raises(TypeError, match="instance of Handler"):
        app.add(Tally)
    with pytest.raises(TypeError, match="async def"):
        app.workflow(lambda ctx: None)
