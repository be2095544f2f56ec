"""Code changes under live tasks, and two versions of it run side by side."""

import asyncio

import pytest

from noeta_pg import App
from tests.support.running import running
from tests.support.waiting import until_async


def version(function):
    app = App()
    app.workflow(kind="flow")(function)
    return app


async def through(dsn, *functions):
    """Run a task to its next wait on each version in turn, with a signal between, and return its result and log."""
    for n, function in enumerate(functions):
        async with running(version(function), dsn) as run:
            await (run.signal("t", "go") if n else run.start("flow", task_id="t"))
            if n == len(functions) - 1:
                await run.task_once("t", lambda task: task.outcome or task.stopped)
                assert not (await run.task("t")).stopped
                return await run.result("t"), await run.events("t")
            await run.logged("t", "Waiting", n + 1)
    return None


async def test_a_patch_is_false_where_the_task_has_been_and_true_from_then_on(dsn, checked):
    async def old(ctx):
        for _ in range(3):
            await ctx.signal("go")

    async def new(ctx):
        seen = []
        for _ in range(3):
            if first := ctx.patched("invoice"):
                await ctx.step("invoice", str)
            await ctx.signal("go")
            seen.append([first, ctx.patched("invoice")])
        return seen

    result, _ = await through(dsn, old, new, new, new)
    assert result == [[False, False], [True, True], [True, True]]


async def test_a_patch_can_be_taken_out_once_every_task_has_it(dsn):
    async def patched(ctx):
        if ctx.patched("invoice"):
            await ctx.step("invoice", str)
        await ctx.signal("go")

    async def tidied(ctx):
        await ctx.step("invoice", str)
        await ctx.signal("go")
        return "fits"

    assert (await through(dsn, patched, tidied))[0] == "fits"


@pytest.mark.parametrize("order", [(0, 1, 1), (1, 0, 0), (1, 0, 1), (0, 1, 0)])
async def test_notices_come_and_go_and_a_time_stays(dsn, order):
    times = set()

    def flow(talks):
        async def function(ctx):
            for n in range(2):
                if talks:
                    await ctx.notify(f"round {n}")
                times.add((n, ctx.now(), ctx.uuid()))
                await ctx.step("work", str)
                if talks:
                    ctx.notify("waiting")
                await ctx.signal("go")

        return function

    _, events = await through(dsn, *map(flow, order))
    assert len(times) == 2
    assert sum(event.type == "core/notice" for event in events) == 2 * sum(order[:2])


@pytest.mark.parametrize(("before", "after", "fits"), [("ship", "ship", True), (None, None, False)])
async def test_only_a_request_with_a_name_can_be_reworded(dsn, before, after, fits):
    async def old(ctx):
        return await ctx.approve("Shpi it?", name=before)

    async def new(ctx):
        return await ctx.approve("Ship it?", name=after)

    async with running(version(old), dsn) as run:
        await run.start("flow", task_id="t")
        (request,) = await run.requests("t")
    async with running(version(new), dsn) as run:
        await run.answer("t", request.request_id, "allow")
        assert await run.result("t") if fits else (await run.stopped("t")).stopped == "code_changed"


async def test_a_request_can_be_given_a_name(dsn):
    async def old(ctx):
        return await ctx.ask("Where?")

    async def new(ctx):
        return await ctx.ask("Where?", name="region")

    async with running(version(old), dsn) as run:
        await run.start("flow", task_id="t")
        (request,) = await run.requests("t")
    async with running(version(new), dsn) as run:
        await run.answer("t", request.request_id, data="eu")
        assert await run.result("t") == "eu"


def fleet():
    replays = []

    async def old(ctx):
        replays.append(ctx.task_id)
        await ctx.signal("go")

    async def new(ctx):
        await ctx.step("added", str)
        await ctx.signal("go")
        return await ctx.approve("Done?")

    return version(old), version(new), replays


async def test_in_a_rolling_deploy_a_task_gets_to_code_that_fits_and_never_stops(dsn, checked):
    old, new, replays = fleet()
    async with running(new, dsn) as run:
        tasks = [
            await run.start("flow", options={"concurrency": {"key": "k", "limit": 2}} if n % 2 else {})
            for n in range(12)
        ]
        for task in tasks:
            await run.waiting(task)
        # So that the old worker is sure to get them first. A run that is ending may still have a slot.
        slots = run.worker._slots
        for _ in range(slots.count):
            await slots.take_one()
        async with running(old, dsn):
            for task in tasks:
                await run.signal(task, "go")
            await until_async(lambda: len(replays) >= 12)
            slots.give(slots.count)
            for task in tasks:
                await run.answer(task, (await run.requests(task))[0].request_id, "allow")
                assert await run.result(task) is True
                assert "core/notice" not in await run.types(task)
    assert all(replays.count(task) <= 3 for task in tasks)


async def test_a_task_that_no_code_fitted_goes_on_when_some_does_and_each_worker_tries_it_once(dsn, checked):
    old, new, replays = fleet()
    async with running(new, dsn) as run:
        await run.waiting(await run.start("flow", task_id="t"))
    async with running(old, dsn) as run:
        await run.signal("t", "go")
        seq = (await run.stopped("t")).seq
        async with running(old, dsn):
            await until_async(lambda: len(replays) == 2)
            task = await run.waiting("t")
            assert (task.stopped, task.seq) == ("code_changed", seq)
            async with running(new, dsn):
                (request,) = await run.requests("t")
                assert (await run.task("t")).stopped is None
                assert len(replays) == 2
                await run.answer("t", request.request_id, "allow")
                assert await run.result("t") is True


async def test_each_branch_keeps_to_what_it_was_told_of_a_patch(app, dsn):
    is_deployed = False

    async def branch(ctx, name):
        await ctx.signal(f"begin {name}")
        first = is_deployed and ctx.patched("new way")
        await ctx.signal(f"end {name}")
        return [first, is_deployed and ctx.patched("new way")]

    @app.workflow
    async def flow(ctx):
        return await asyncio.gather(branch(ctx, "old"), branch(ctx, "new"))

    async with running(app, dsn) as run:
        await run.start(flow, task_id="t")
        await run.signal("t", "begin old")
        await run.logged("t", "WaitStarted", 3)
        await run.waiting("t")
        is_deployed = True
        for name in ("begin new", "end old", "end new"):
            await run.signal("t", name)
        assert await run.result("t") == [[False, False], [True, True]]
