"""What steps, fan-outs and wide waits cost, counted in appends, replays and bytes."""

import asyncio
import json
import uuid
from datetime import timedelta

import pytest

from noeta_pg import WaitTimeout
from noeta_pg._steps import stable_id
from noeta_pg.worker import Claim
from noeta_pg.workflow import _attempts, _driver, _journal, _lingering
from tests.support import until_async
from tests.support.running import running


@pytest.fixture
def appends(monkeypatch):
    """The types of the events of each append, with its patch."""
    made, append = [], Claim.append

    async def spy(claim, *events, **patch):
        made.append(([event.type for event in events], patch))
        await append(claim, *events, **patch)

    monkeypatch.setattr(Claim, "append", spy)
    return made


async def echo(value):
    return value


async def test_a_quick_retry_safe_step_is_one_append_and_an_effect_is_two(app, dsn, appends, monkeypatch):
    monkeypatch.setattr(_attempts, "_MOMENT_SECONDS", 20)

    @app.workflow
    async def flow(ctx):
        return [
            await ctx.step("async", echo, 1, retry_safe=True),
            await ctx.step("sync", len, "ab", retry_safe=True),
            await ctx.step("effect", lambda: len(appends)),
        ]

    async with running(app, dsn) as run:
        assert await run.result(await run.start(flow)) == [1, 2, 3]
    assert [(types, list(patch)) for types, patch in appends] == [
        (["StepStarted", "StepFinished"], []),
        (["StepStarted", "StepFinished"], []),
        (["StepStarted"], ["begin"]),
        (["StepFinished"], ["finish"]),
        ([], ["end"]),
    ]


async def test_a_slow_retry_safe_step_is_put_in_flight_while_it_runs(app, dsn, appends):
    release = asyncio.Event()

    @app.workflow
    async def flow(ctx):
        quick, slow = ctx.step("quick", echo, 1, retry_safe=True), ctx.step("slow", release.wait, retry_safe=True)
        return await asyncio.gather(quick, slow)

    async with running(app, dsn) as run:
        await run.start(flow, task_id="t")
        await run.logged("t", "StepStarted", 2)
        release.set()
        assert await run.result("t") == [1, True]
    assert [activity["name"] for activity in appends[0][1]["begin"]] == ["slow"]


async def test_a_quick_result_that_the_kernel_refuses_fails_only_its_step(app, dsn):
    @app.workflow
    async def flow(ctx):
        steps = [ctx.step("number", echo, value, retry_safe=True) for value in (10**1001, 1)]
        return [str(each) for each in await asyncio.gather(*steps, return_exceptions=True)]

    async with running(app, dsn) as run:
        refused, stored = await run.result(await run.start(flow))
    assert "cannot be stored" in refused
    assert stored == "1"


async def test_no_step_runs_behind_a_spawn_that_is_refused(app, dsn):
    calls = []

    @app.workflow
    async def flow(ctx):
        await ctx.spawn("other", task_id="taken")
        await ctx.step("after", calls.append, 1, retry_safe=True)

    async with running(app, dsn) as run:
        await run.start("other", task_id="taken")
        await run.start(flow, task_id="t")
        await run.logged("t", "TaskEnded")
        assert "Refused" in await run.types("t")
    assert not calls


def test_an_attempt_counts_as_lost_until_a_step_finishes():
    lost, finished = ("StepAttemptAbandoned", {}), ("StepFinished", {})
    assert _journal.has_lost_attempt([finished, lost, ("StepStarted", {})])
    assert not _journal.has_lost_attempt([lost, finished])


def test_an_idempotency_key_is_the_uuid_that_it_always_was():
    namespace = uuid.UUID("6f0c1f0e-5a43-4b56-9c7a-0e6e6f657461")
    assert all(stable_id("tâsk", n) == str(uuid.uuid5(namespace, f"{n}:tâsk")) for n in range(200))


async def test_children_and_results_are_split_by_bytes(app, dsn, appends, monkeypatch):
    monkeypatch.setattr(_driver, "_MAX_BYTES", 2500)

    @app.workflow
    async def flow(ctx):
        for _ in range(5):
            await ctx.spawn("elsewhere", "x" * 1000)
        for safe in (False, True):
            results = await asyncio.gather(*(ctx.step("big", echo, ["x" * 1000], retry_safe=safe) for _ in range(5)))
            assert results == [["x" * 1000]] * 5

    async with running(app, dsn) as run:
        await run.result(await run.start(flow))
    for kind, counts in {"ChildSpawned": [2, 2, 1], "StepFinished": [2, 2, 1] * 2}.items():
        assert [types.count(kind) for types, _ in appends if kind in types] == counts


@pytest.fixture
def wide(app, monkeypatch):
    """A workflow that waits for many signals. It notes each play, and each time that one is unwound."""
    monkeypatch.setattr(_lingering, "_LEAST_SECONDS", 30)
    noted = []

    @app.workflow
    async def wide(ctx, count):
        noted.append("play")
        try:
            return await asyncio.gather(*(ctx.signal(f"s{n}") for n in range(count)))
        finally:
            noted.append("finally")

    return noted


async def test_a_wide_wait_is_neither_logged_whole_nor_replayed_at_each_wake(app, dsn, wide):
    async with running(app, dsn, concurrency=1) as run:
        await run.start("wide", 200, "t")
        await run.logged("t", "Waiting")
        for count, n in enumerate((199, 0, 100), 1):
            await run.signal("t", f"s{n}", n)
            await run.logged("t", "InputTaken", count)
        assert await run.result(await run.start("wide", 0)) == []  # It has given up its slot.
        rest = [{"type": "External", "name": f"s{n}", "data": n} for n in range(200)]
        await run.deliver_many([{"task_id": "t", "item": item} for item in rest])
        assert await run.result("t") == list(range(200))
        assert max(len(json.dumps(wait)) for wait in await run.logged("t", "Waiting")) < 200
    assert wide == ["play", "play", "finally", "finally"]


async def test_a_lingering_task_is_handed_back_and_unwound_when_its_time_is_up(app, dsn, wide, monkeypatch):
    monkeypatch.setattr(_lingering, "_MOST_SECONDS", 0.01)
    async with running(app, dsn) as run:
        await run.waiting(await run.start("wide", 20, "t"))
        await until_async(lambda: echo(wide == ["play", "finally"]))
        assert not _lingering._lingering
        items = [{"type": "External", "name": f"s{n}", "data": n} for n in reversed(range(20))]
        await run.deliver_many([{"task_id": "t", "item": item} for item in items])
        assert await run.result("t") == list(range(20))


async def test_only_so_many_tasks_linger_and_a_worker_that_stops_hands_them_back(app, dsn, wide, monkeypatch):
    monkeypatch.setattr(_lingering, "_MOST_TASKS", 1)
    async with running(app, dsn) as run:
        await run.waiting(await run.start("wide", 20, options={"concurrency": {"key": "k", "limit": 1}}))
        await run.logged(await run.start("wide", 20, "first"), "Waiting")
        await run.waiting(await run.start("wide", 20))
        assert (await run.task("first")).holder
    assert sorted(wide) == ["finally"] * 3 + ["play"] * 3
    async with running(app, dsn) as run:
        await run.waiting("first")


async def test_a_lingering_task_hears_a_cancel_and_cleans_up(app, dsn, monkeypatch):
    monkeypatch.setattr(_lingering, "_LEAST_SECONDS", 30)
    calls = []

    @app.workflow
    async def flow(ctx):
        try:
            await asyncio.gather(*(ctx.signal(f"s{n}") for n in range(20)))
        finally:
            await ctx.step("undo", calls.append, "undo")

    async with running(app, dsn) as run:
        await run.logged(await run.start(flow, task_id="t"), "Waiting")
        await run.cancel("t")
        assert (await run.logged("t", "TaskEnded"))[0]["outcome"] == "cancelled"
    assert calls == ["undo"]


async def test_a_wide_wait_keeps_its_requests_its_timeouts_and_its_joins(app, dsn):
    @app.workflow
    async def kid(ctx):
        return await ctx.signal("go")

    @app.workflow
    async def flow(ctx):
        joins = asyncio.gather(*[ctx.join(await ctx.spawn(kid, task_id=f"k{n}")) for n in range(20)])
        approval = asyncio.create_task(ctx.approve("Go on?"))
        with pytest.raises(WaitTimeout):
            await asyncio.create_task(ctx.signal("never", timeout=timedelta(milliseconds=20)))
        await ctx.notify("timed out")
        return [await joins, await approval]

    async with running(app, dsn) as run:
        await run.logged(await run.start(flow, task_id="t"), "core/notice")
        for n in reversed(range(20)):
            await run.signal(f"k{n}", "go", n)
        [request] = await run.requests()
        await run.answer("t", request.request_id, "allow")
        assert await run.result("t") == [list(range(20)), True]
