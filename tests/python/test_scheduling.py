"""Queues and limits, as real workers meet them."""

import asyncio
from collections import Counter

from noeta_pg import App
from tests.support import until_async
from tests.support.running import running


async def test_workers_fill_a_keys_limit_and_never_pass_it(dsn):
    app, active, peak = App(), Counter(), Counter()
    filled = asyncio.Event()

    async def work(key):
        active[key] += 1
        peak[key] = max(peak[key], active[key])
        await filled.wait()
        await asyncio.sleep(0.002)
        active[key] -= 1

    @app.workflow
    async def job(ctx, key):
        await ctx.step("work", work, key)

    @app.workflow
    async def batch(ctx):
        limits = [{"key": "a", "limit": 1}, {"key": "b", "limit": 3}] * 20
        await ctx.join([await ctx.spawn(job, limit["key"], concurrency=limit) for limit in limits])

    async with running(app, dsn) as run, running(app, dsn), running(app, dsn):
        task_id = await run.start(batch, options={"concurrency": {"key": "a", "limit": 1}})
        await until_async(lambda: active.total() >= 4)
        filled.set()
        await run.result(task_id)
    assert peak == {"a": 1, "b": 3}


async def test_a_workers_queues_take_turns(dsn, db):
    app, served = App(), []

    @app.workflow
    async def job(ctx, queue):
        served.append(queue)

    for queue in ["busy"] * 20 + ["quiet"] * 2 + ["not ours"]:
        db.execute("select noeta.start('job', to_jsonb(%(q)s::text), queue => %(q)s)", {"q": queue})
    async with running(app, dsn, queue=["busy", "quiet"], concurrency=1) as run:
        await until_async(lambda: len(served) == 22)
        assert served[:4] == ["busy", "quiet", "busy", "quiet"]
        await run.result(await run.start(job, "later", queue="quiet"))
    assert "not ours" not in served


async def test_a_locked_parent_holds_up_only_its_children(dsn, db):
    app, go = App(), asyncio.Event()

    @app.workflow
    async def child(ctx):
        await ctx.step("wait", go.wait)

    @app.workflow
    async def parent(ctx):
        return len(await ctx.join([await ctx.spawn(child) for _ in range(8)]))

    async with running(app, dsn) as run:
        await run.waiting(await run.start(parent, task_id="parent"))
        with db.transaction():
            db.execute("select noeta.signal('parent', 'hold the row')")
            go.set()
            for _ in range(3):
                await run.result(await run.start(child))
            assert await run.tasks(parent_id="parent", status="ended") == []
        assert await run.result("parent") == 8
