"""Clean-up finishes, or the task's record says what it left."""

import asyncio
import contextlib

import pytest

from noeta_pg import TaskCancelled
from tests.support import until_async
from tests.support.running import running


async def cancelled(run):
    task = await run.task_once("t", lambda task: task.outcome)
    assert task.outcome == "cancelled"
    return task.error


def flaky(calls, failures):
    def refund():
        calls.append("refund")
        if calls.count("refund") <= failures:
            raise ConnectionError

    return refund


async def test_clean_up_keeps_its_retries_and_may_sleep(app, dsn):
    calls = []

    @app.workflow
    async def flow(ctx):
        try:
            await ctx.signal("never")
        finally:
            await ctx.step("refund", flaky(calls, 2), retries=5, backoff=0.001)
            await ctx.sleep(0.001)
            async with asyncio.timeout(10 * 86400):
                await ctx.step("tell", calls.append, "tell")

    async with running(app, dsn) as run:
        await run.waiting(await run.start(flow, task_id="t"))
        await run.cancel("t", "enough")
        assert await cancelled(run) == {"code": "cancelled", "message": "enough"}
    assert calls == ["refund", "refund", "refund", "tell"]


@pytest.mark.parametrize(
    ("stuck", "undone"),
    [
        (lambda ctx: ctx.sleep(3600), "sleep"),
        (lambda ctx: ctx.step("refund", int, "x", retries=1, backoff=3600), 'step "refund"'),
        (lambda ctx: ctx.step("refund", asyncio.Event().wait), 'step "refund"'),
    ],
    ids=["sleeping", "retrying", "running"],
)
async def test_a_second_cancel_ends_the_clean_up_and_the_record_says_where(app, dsn, stuck, undone):
    @app.workflow
    async def flow(ctx):
        try:
            await ctx.signal("never")
        finally:
            await ctx.notify("cleaning up")
            await stuck(ctx)

    async with running(app, dsn) as run:
        await run.waiting(await run.start(flow, task_id="t"))
        await run.cancel("t")
        await run.logged("t", "core/notice")
        await run.cancel("t")
        error = await cancelled(run)
    assert error["undone"] == [undone]
    assert "a second cancel" in error["message"]


@pytest.mark.parametrize(
    ("call", "undone"),
    [
        (lambda ctx: ctx.spawn("refund"), 'spawn "refund"'),
        (lambda ctx: ctx.signal("paid", timeout=1), 'signal "paid"'),
        (lambda ctx: ctx.sleep(25 * 3600), "sleep"),
    ],
    ids=["spawn", "signal", "past the limit"],
)
async def test_what_a_clean_up_cannot_do_is_recorded(app, dsn, caplog, call, undone):
    calls = []

    @app.workflow
    async def flow(ctx):
        try:
            await ctx.signal("never")
        finally:
            with contextlib.suppress(TaskCancelled):
                await call(ctx)
            await ctx.step("behind", calls.append, "behind")

    async with running(app, dsn) as run:
        await run.waiting(await run.start(flow, task_id="t"))
        await run.cancel("t")
        assert (await cancelled(run))["undone"] == [undone]
        await until_async(lambda: f"its clean-up stopped at {undone}" in caplog.text)  # It follows the commit.
    assert calls == ([] if undone == "sleep" else ["behind"])


async def test_a_function_that_ignores_every_refusal_still_ends(app, dsn):
    @app.workflow
    async def flow(ctx):
        while True:
            with contextlib.suppress(TaskCancelled, asyncio.CancelledError):
                await ctx.signal("never")

    async with running(app, dsn) as run:
        await run.waiting(await run.start(flow, task_id="t"))
        await run.cancel("t")
        assert (await cancelled(run))["undone"] == ['signal "never"']


@pytest.mark.parametrize("shape", ["plain", "gathered", "beside a branch", "shielded"])
async def test_a_cancel_waits_for_a_compensation_that_is_under_way(app, dsn, shape):
    calls, go_on = [], asyncio.Event()

    async def unbook():
        calls.append("unbook began")
        await go_on.wait()
        calls.append("unbook")

    async def compensate(ctx):
        await ctx.step("unbook", unbook)
        with contextlib.suppress(ValueError):
            await ctx.step("optional", int, "x")
        await ctx.sleep(0.001)
        await ctx.step("refund", flaky(calls, 1), retries=1, backoff=0.001)

    async def saga(ctx):
        if shape == "shielded":
            await asyncio.shield(compensate(ctx))
        else:
            try:
                await ctx.step("ship", int, "x")
            except ValueError:
                await (asyncio.gather(compensate(ctx)) if shape == "gathered" else compensate(ctx))
        await ctx.step("not after a cancel", calls.append, "wrong")

    async def other(ctx):
        await ctx.signal("more")
        await ctx.step("nor this", calls.append, "wrong")

    @app.workflow
    async def flow(ctx):
        try:
            await (asyncio.gather(saga(ctx), other(ctx)) if shape == "beside a branch" else saga(ctx))
        except asyncio.CancelledError:
            await ctx.step("clean up", calls.append, "clean up")

    async with running(app, dsn) as run:
        await run.start(flow, task_id="t")
        await until_async(lambda: calls)
        await run.cancel("t")
        await run.signal("t", "more")
        await run.logged("t", "InputTaken")
        go_on.set()
        assert "undone" not in await cancelled(run)
    assert calls == ["unbook began", "unbook", "refund", "refund", "clean up"]


@pytest.mark.parametrize("handling", [ConnectionError, TimeoutError])
async def test_a_cancel_does_not_wait_for_a_pause_that_undoes_nothing(app, dsn, handling):
    @app.workflow
    async def flow(ctx):
        try:
            raise handling
        except handling:
            if handling is TimeoutError:
                await ctx.step("remind", str)
            await ctx.sleep(600)

    async with running(app, dsn) as run:
        await run.waiting(await run.start(flow, task_id="t"))
        await run.cancel("t")
        assert "undone" not in await cancelled(run)


@pytest.mark.parametrize("then", ["deploy", "cancel again", "it had stopped already"])
async def test_changed_code_does_not_skip_a_clean_up_silently(app, dsn, then):
    calls, name = [], "charge"

    @app.workflow
    async def flow(ctx):
        await ctx.step(name, str)
        try:
            await ctx.signal("never")
        except asyncio.CancelledError:
            await ctx.step("refund", calls.append, "refund")

    async with running(app, dsn) as run:
        await run.waiting(await run.start(flow, task_id="t"))
        name = "renamed"
        await (run.signal("t", "never") if then == "it had stopped already" else run.cancel("t"))
        assert (await run.stopped("t")).stopped == "code_changed"
        if then == "deploy":
            name = "charge"
        await (run.resume("t") if then == "deploy" else run.cancel("t"))
        error = await cancelled(run)
    assert (calls, "undone" in error) == ((["refund"], False) if then == "deploy" else ([], True))


async def test_a_crash_neither_prevents_a_clean_up_nor_repeats_its_effect(app, dsn):
    calls = []

    async def hang(name):
        calls.append(name)
        await asyncio.Event().wait()

    @app.workflow
    async def flow(ctx):
        try:
            await ctx.step("charge", hang, "charge")
        except asyncio.CancelledError:
            await ctx.step("refund", hang, "refund")
            await ctx.step("tell", calls.append, "tell")

    async with running(app, dsn) as run:
        await run.start(flow, task_id="t")
        await until_async(lambda: calls)
    async with running(app, dsn) as run:
        await run.cancel("t")
        await until_async(lambda: "refund" in calls)
    async with running(app, dsn) as run:
        assert [step["name"] for step in (await run.stopped("t")).in_doubt] == ["refund"]
        await run.resume("t", "result")
        await cancelled(run)
    assert calls == ["charge", "refund", "tell"]


@pytest.mark.parametrize("started", ["shielded", "in a handler"])
async def test_a_branch_that_polls_for_ever_does_not_keep_a_function_from_returning(app, dsn, started):
    @app.workflow
    async def flow(ctx):
        async def poll():
            while True:
                await ctx.step("poll", str)
                await ctx.sleep(600)

        if started == "shielded":
            polling = asyncio.shield(poll())
        else:
            try:
                raise ConnectionError
            except ConnectionError:
                polling = asyncio.create_task(poll())
        await ctx.signal("enough")
        return polling.done()

    async with running(app, dsn) as run:
        await run.waiting(await run.start(flow, task_id="t"))
        await run.signal("t", "enough")
        assert await run.result("t") is False


async def test_a_cancel_waits_for_no_more_than_an_hour_of_pauses_in_all(app, dsn):
    @app.workflow
    async def flow(ctx):
        try:
            raise ConnectionError
        except ConnectionError:
            for pause in (0.001, 3600):
                await ctx.step("poll", str)
                await ctx.sleep(pause)

    async with running(app, dsn) as run:
        await run.start(flow, task_id="t")
        await run.task_once("t", lambda task: task.status == "waiting" and task.seq > 10)
        await run.cancel("t")
        assert "undone" not in await cancelled(run)
