"""After a task has gone back, an idempotency key or an answer belongs to the call that had it, and to no other."""

import asyncio
import contextlib
from unittest.mock import patch

import pytest

from noeta_pg import current_step
from noeta_pg.workflow import _attempts, _replay
from tests.support.running import running
from tests.support.waiting import until
from tests.workflow.test_going_back import World, failed, retry, sql


async def test_a_key_waits_for_its_own_step_through_a_retry_that_fails_earlier(app, dsn, checked):
    world = World("b")

    @app.workflow
    async def mail(ctx):
        await world.step(ctx, "list")
        for name in "ab":
            await ctx.step("send", world.do, name)

    async with running(app, dsn) as run:
        await run.start(mail, task_id="t")
        await failed(run)
        world.down = {"list"}
        await retry(checked, "list")
        await failed(run)
        world.down.clear()
        await retry(checked)
        await run.result("t")
    assert [len(set(world.keys_of(name))) for name in "ab"] == [2, 1]
    assert not set(world.keys_of("a")) & set(world.keys_of("b"))


async def test_when_a_fix_skips_the_item_that_failed_the_next_does_not_get_its_key(app, dsn, checked):
    world, skipped = World("b"), set()

    @app.workflow
    async def mail(ctx):
        for name in "abc":
            if name not in skipped:
                await ctx.step("send", world.do, name)

    async with running(app, dsn) as run:
        await run.start(mail, task_id="t")
        await failed(run)
        skipped.add("b")
        await retry(checked)
        await run.result("t")
    assert (world.calls, len(set(world.keys))) == (list("abc"), 3)


async def test_a_notice_that_a_fix_adds_does_not_cost_the_failed_step_its_key(app, dsn, checked):
    world = World("ship")

    @app.workflow
    async def order(ctx):
        if not world.down:
            ctx.notify("Shipping")
            await ctx.sleep(0.01)
        await world.step(ctx, "ship")

    async with running(app, dsn) as run:
        await run.start(order, task_id="t")
        await failed(run)
        world.down.clear()
        await retry(checked)
        await run.result("t")
    assert world.keys == [world.keys[0]] * 2


@pytest.mark.parametrize("ends", ["never", "with an error", "interrupted"])
async def test_a_step_that_a_cancel_meets_before_its_start_is_logged_keeps_its_key(
    app, dsn, checked, ends, monkeypatch
):
    keys = []
    if ends == "interrupted":
        monkeypatch.setattr(_attempts, "_MOMENT_SECONDS", 60)

    async def work(n):
        keys.append(current_step().idempotency_key)
        if len(keys) == 2:
            checked.execute("select noeta.cancel('t')")
            if ends != "with an error":
                await asyncio.Event().wait()
            raise ConnectionError

    @app.workflow
    async def cycle(ctx, n):
        await ctx.step("work", work, n, retry_safe=True)
        return n or await ctx.restart(1)

    async with running(app, dsn) as run:
        await run.start(cycle, 0, task_id="t")
        await failed(run)
        await retry(checked)
        await run.result("t")
    assert keys[0] != keys[1] == keys[2]


async def test_a_transaction_that_a_cancel_rolls_back_keeps_its_key(app, dsn, checked):
    keys = []

    async def work(conn):
        keys.append(current_step().idempotency_key)
        if len(keys) == 1:
            await asyncio.Event().wait()

    @app.workflow
    async def order(ctx):
        await ctx.transaction("work", work)

    async with running(app, dsn) as run:
        await run.start(order, task_id="t")
        await asyncio.to_thread(until, lambda: keys)
        await run.cancel("t")
        await failed(run)
        await retry(checked)
        await run.result("t")
    assert keys == [keys[0]] * 2


@pytest.mark.parametrize("rules", [1, 2])
async def test_an_approval_of_another_detail_is_asked_again(app, dsn, checked, rules):
    world, prices = World("pay"), iter([10, 9000])

    @app.workflow
    async def order(ctx):
        await ctx.request("approval", "Pay?", {"price": await ctx.step("quote", next, prices)})
        await world.step(ctx, "pay")

    async with running(app, dsn) as run:
        with patch.object(_replay, "RULES", rules):
            await run.start(order, task_id="t")
            await run.answer("t", (await run.requests("t"))[0].request_id, "allow")
            await failed(run)
        await retry(checked, "quote")
        await run.waiting("t")
        assert (await run.requests("t"))[0].detail["price"] == 9000
    assert world.calls == ["pay"]


@pytest.mark.parametrize("rules", [1, 2])
async def test_a_long_log_goes_back_twice_after_a_restart_and_is_then_forked(app, dsn, checked, rules):
    world = World("110", "220")

    @app.workflow
    async def long(ctx, last):
        for n in range(last):
            await ctx.step("one", world.do, str(n), retry_safe=True)
            if n % 105 == 0:
                await ctx.sleep(0.001)
        await ctx.step("end", int)
        return await ctx.restart(230) if last == 3 else last

    async with running(app, dsn) as run:
        with patch.object(_replay, "RULES", rules):
            await run.start(long, 3, task_id="t")
            await failed(run)
        for name in ("110", "220"):
            world.down.remove(name)
            await retry(checked)
            with contextlib.suppress(Exception):
                await run.result("t")
        assert await run.result("t") == 230
        assert await run.result(await sql(checked, "select new_task_id from noeta.fork_many('{t}', 'end')")) == 230
    assert (len(world.calls), len(set(world.keys))) == (235, 233)
    assert len(set(world.keys_of("110") + world.keys_of("220"))) == 2
