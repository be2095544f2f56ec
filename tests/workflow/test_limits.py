"""Limits that workflows share: throttles, places that are held, unique keys and timeouts."""

import asyncio
from datetime import timedelta

import pytest

from noeta_pg import ChildFailed, Retry, TaskFailed, WaitTimeout
from noeta_pg.testing import Sandbox
from tests.support import connect
from tests.support.running import running


@pytest.fixture
def sandbox_for(postgres):
    return lambda app: Sandbox(app, server=postgres.dsn)


def test_a_throttle_holds_through_a_pause_and_no_task_has_a_worker_meanwhile(app, sandbox_for):
    @app.workflow
    async def call(ctx):
        await ctx.throttle("provider", 2, timedelta(minutes=1))
        return ctx.now().timestamp()

    with sandbox_for(app) as sandbox:
        began = sandbox.now().timestamp()
        tasks = [sandbox.start(call) for _ in range(5)]
        sandbox.advance(40)
        assert sorted(task.status for task in sandbox.tasks() if not task.holder) == ["ended"] * 2 + ["waiting"] * 3
        sandbox.pause_throttle("provider", 100)
        sandbox.advance(1000)
        assert sorted(round(sandbox.result(task) - began) for task in tasks) == [0, 30, 150, 180, 210]


async def test_an_open_transaction_that_has_used_a_throttle_holds_no_worker(app, dsn):
    @app.workflow
    async def call(ctx, rate):
        await ctx.throttle("provider", rate)

    async with running(app, dsn, concurrency=1) as run:
        with connect(dsn) as other, other.transaction():
            other.execute("select noeta.throttle('provider', 1000)")
            await run.waiting(task := await run.start(call, 1000))
        await run.result(task)
        with pytest.raises(TaskFailed, match="rate must be more than 0"):
            await run.result(await run.start(call, 0))


async def test_tasks_that_hold_their_place_run_in_order_through_waits_and_retries(app, dsn, checked):
    calls = []

    def work(n):
        calls.append(n)
        if calls == [0]:
            raise ConnectionError

    @app.workflow
    async def job(ctx, n):
        await ctx.options(retry=Retry(first=0.05)).step("work", work, n)
        await ctx.sleep(0.02)
        await ctx.step("work", work, n)

    async with running(app, dsn) as run:
        options = {"concurrency": {"key": "one", "limit": 1, "hold": True}}
        for task in [await run.start(job, n, options=options) for n in range(3)]:
            await run.result(task)
    assert calls == [0, 0, 0, 1, 1, 2, 2]


async def test_a_debouncer_sees_every_signal_once_however_its_tasks_end(app, dsn, checked):
    flushed, down = [], {5}

    async def flush(batch):
        await asyncio.sleep(0.02)
        if down & set(batch):
            raise ConnectionError
        flushed.extend(batch)

    @app.workflow
    async def debounce(ctx):
        batch = [await ctx.signal("edit")]
        try:
            while len(batch) < 3:
                batch.append(await ctx.signal("edit", timeout=0.02))
        except WaitTimeout:
            pass
        await ctx.step("flush", flush, batch)

    async def all_ended(run):
        while alive := [task for task in await run.tasks() if task.status != "ended"]:
            await run.task_once(alive[0].task_id, lambda task: task.outcome)

    async with running(app, dsn) as run:
        for n in range(30):
            checked.execute(
                """select noeta.signal(noeta.start('debounce', options => '{"unique_key": "doc"}'), 'edit', %s)""",
                [str(n)],
            )
            await asyncio.sleep(0.003 * (n % 4))
        await all_ended(run)
        down.clear()
        assert [result.error for result in await run.retry_many(step="flush")] == [None]
        await all_ended(run)
        assert checked.execute("select count(*) from noeta.events where data ? 'handed_over'").fetchone()["count"]
        assert all(task.unread is None for task in await run.tasks())
    assert sorted(flushed) == list(range(30))


async def test_a_timeout_cancels_a_step_on_a_worker_that_has_no_room_to_claim(app, dsn, checked):
    @app.workflow
    async def stuck(ctx):
        await ctx.step("hang", asyncio.Event().wait)

    @app.workflow
    async def parent(ctx):
        with pytest.raises(ChildFailed) as failure:
            await ctx.join(await ctx.spawn(stuck, timeout=timedelta(seconds=0.3)))
        return [failure.value.outcome, failure.value.error["message"]]

    async with running(app, dsn, concurrency=1) as run:
        assert await run.result(await run.start(parent)) == ["cancelled", "timeout"]


def test_a_sandbox_settles_with_a_task_held_back_and_stops_at_a_timeout(app, sandbox_for):
    @app.workflow
    async def job(ctx):
        began = ctx.now()
        await ctx.sleep(100)
        return began.timestamp()

    with sandbox_for(app) as sandbox:
        began, lock = sandbox.now().timestamp(), {"concurrency": {"key": "one", "limit": 1, "hold": True}}
        sandbox.start(job, options={**lock, "timeout": 30})
        sandbox.settle()
        second = sandbox.start(job, options=lock)
        with pytest.raises(WaitTimeout, match="its concurrency key holds it back"):
            sandbox.result(second)
        sandbox.advance(1000)
        assert round(sandbox.result(second) - began) == 30
