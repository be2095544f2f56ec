"""Failure on the user's terms: retries, timeouts, and a step that is told to stop."""

import asyncio
import threading
from datetime import datetime, timedelta

import pytest

from noeta_pg import InvalidArgument, NonRetryable, Retry, StepTimeout, TaskFailed, current_step
from tests.support.running import running
from tests.support.waiting import until, until_async


class Declined(Exception):
    pass


class Final(NonRetryable):
    pass


async def outcome(app, dsn, function):
    workflow = app.workflow(function)
    async with running(app, dsn) as run:
        return await run.result(await run.start(workflow))


async def test_for_ever_is_until_it_works_and_every_attempt_has_one_key(app, dsn):
    seen = []

    def flaky(timeout):
        seen.append(current_step())
        if len(seen) < 8:
            raise ConnectionError
        return timeout

    async def flow(ctx):
        return await ctx.options(retry=Retry(attempts=None, first=0.001)).step("call", flaky, timeout=5)

    assert await outcome(app, dsn, flow) == 5
    assert [step.attempt for step in seen] == list(range(1, 9))
    assert len({step.idempotency_key for step in seen}) == 1


@pytest.mark.parametrize("error", [Declined(), Final(), ExceptionGroup("", [ValueError(), Declined()])])
async def test_what_is_final_is_tried_once(app, dsn, error):
    calls = []

    def charge():
        calls.append(1)
        raise error

    async def flow(ctx):
        try:
            if isinstance(error, Final):
                await ctx.step("charge", charge, retries=5, backoff=0)
            await ctx.options(retry=Retry(attempts=5, first=0, unless=[Declined])).step("charge", charge)
        except type(error):
            return len(calls)

    assert await outcome(app, dsn, flow) == 1


async def test_a_long_pause_holds_no_worker_and_pauses_differ(app, dsn):
    @app.workflow
    async def flow(ctx):
        await ctx.options(retry=Retry(first=timedelta(days=1), most=timedelta(days=9))).step("call", int, "x")

    async with running(app, dsn) as run:
        pauses = set()
        for task in [await run.start(flow) for _ in range(3)]:
            await run.waiting(task)
            (record,) = await run.logged(task, "StepFinished")
            pauses.add(
                (datetime.fromisoformat(record["retry_at"]) - datetime.fromisoformat(record["at"])) / timedelta(1)
            )
    assert len(pauses) == 3
    assert all(0.8 <= days <= 1.2 for days in pauses)


def test_pauses_grow_to_the_most_and_no_further():
    retry = Retry(attempts=None, first=1, factor=3, most=60)
    for attempt, seconds in {1: 1, 3: 9, 5: 60, 10**9: 60}.items():
        assert 0.79 * seconds <= retry._pause_after(attempt, OSError()).total_seconds() <= min(1.21 * seconds, 60)


@pytest.mark.parametrize(("retry_safe", "attempts"), [(False, 1), (True, 3)])
@pytest.mark.parametrize("sort", ["async", "sync", "deaf"])
async def test_a_step_that_times_out_is_told_and_is_tried_again_only_if_safe(app, dsn, retry_safe, attempts, sort):
    told = []

    async def waits():
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            told.append(current_step().cancelled)
            if sort != "deaf":
                raise

    def polls():
        told.append(until(lambda: current_step().cancelled))

    async def flow(ctx):
        careful = ctx.options(timeout=0.05, retry=Retry(first=0), retry_safe=retry_safe)
        try:
            await careful.step("slow", polls if sort == "sync" else waits)
        except StepTimeout as timeout:
            return str(timeout)

    assert await outcome(app, dsn, flow) == 'step "slow" took more than 0.05 s'
    await until_async(lambda: len(told) >= attempts)
    assert told == [True] * attempts


async def test_a_sync_step_sees_a_cancel(app, dsn):
    began, told = threading.Event(), []

    def polls():
        assert not current_step().cancelled
        began.set()
        told.append(until(lambda: current_step().cancelled))

    @app.workflow
    async def flow(ctx):
        await ctx.step("slow", polls)

    async with running(app, dsn) as run:
        await run.start(flow, task_id="t")
        await until_async(began.is_set)
        await run.cancel("t")
        assert await until_async(lambda: told) == [True]


@pytest.mark.parametrize("sort", ["async", "sync", "sync, between statements"])
async def test_a_transaction_that_times_out_leaves_nothing_and_is_tried_again(app, dsn, db, sort):
    db.execute("create table ledger (attempt int)")

    def book(conn):
        conn.execute("insert into ledger values (%s)", [attempt := current_step().attempt])
        if attempt == 1:
            conn.execute("select pg_sleep(60)") if sort == "sync" else until(lambda: current_step().cancelled)

    async def book_async(conn):
        await conn.execute("insert into ledger values (%s)", [attempt := current_step().attempt])
        await conn.execute("select pg_sleep(%s)", [60 * (attempt == 1)])

    async def flow(ctx):
        careful = ctx.options(timeout=0.5, retry=Retry(attempts=None, first=0))
        await careful.transaction("book", book_async if sort == "async" else book)

    await outcome(app, dsn, flow)
    (row,) = db.execute("select attempt from ledger").fetchall()
    assert row["attempt"] > 1


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({"attempts": 0}, "attempts"),
        ({"attempts": "3"}, "attempts"),
        ({"first": -1}, "first"),
        ({"most": "1h"}, "most"),
        ({"factor": 0.5}, "factor"),
        ({"unless": [Declined()]}, "unless"),
        ({"unless": "Declined"}, "unless"),
    ],
)
def test_a_bad_retry_is_refused_by_name(arguments, named):
    with pytest.raises(InvalidArgument, match=f"^{named} "):
        Retry(**arguments)


@pytest.mark.parametrize(
    ("options", "given", "message"),
    [
        ({"retry": 3}, {}, "retry must be a Retry"),
        ({"timeout": 0}, {}, "timeout must be more than 0"),
        ({"timeout": "30"}, {}, "timeout must be seconds"),
        ({"retry": Retry(attempts=None)}, {"retry_safe": True}, "takes no retry_safe"),
    ],
)
async def test_bad_options_fail_before_any_effect(app, dsn, options, given, message):
    calls = []

    async def flow(ctx):
        await ctx.options(**options).step("charge", lambda: calls.append(1), **given)

    with pytest.raises(TaskFailed, match=message):
        await outcome(app, dsn, flow)
    assert calls == []
