"""Which tasks a worker claims and when, and which of many workers hear of them."""

import asyncio
import time
from contextlib import AsyncExitStack

import pytest

from noeta_pg import App
from noeta_pg.worker import _claimer, _worker
from noeta_pg.worker._kernel import Kernel
from tests.python.test_worker import Gated
from tests.support import until_async
from tests.support.running import running


def start_sealed(db, name, count, seals):
    """What dead workers leave behind. No other task may be ready."""
    db.execute("select noeta.start('gated', task_id => %s || n) from generate_series(1, %s) n", [name, count])
    for _ in range(seals):
        db.execute("select noeta.claim('doomed', max_tasks => %s, lease => '1 microsecond')", [count])


def places(db):
    """How many workers have a place in a rota, and how many stand by."""
    locks = """select count(*) filter (where granted) as held, count(*) filter (where not granted) as awaited
    from pg_locks l join pg_database d on d.oid = l.database
    where locktype = 'advisory' and datname = current_database()"""
    return tuple(db.execute(locks).fetchone().values())


def count_calls(monkeypatch, name):
    calls, method = [], getattr(Kernel, name)

    def counted(self, *args, **kwargs):
        calls.append(self)
        return method(self, *args, **kwargs)

    monkeypatch.setattr(Kernel, name, counted)
    return calls


@pytest.mark.parametrize("options", [{}, {"listen": False, "poll": 0.05}], ids=["listening", "polling"])
async def test_a_queue_that_never_empties_starves_no_other_of_its_timers(dsn, db, options):
    app = App()

    @app.workflow
    async def endless(ctx):
        await ctx.step("more", lambda: db.execute("select noeta.start('endless', queue => 'a')").rowcount)

    @app.workflow
    async def nap(ctx):
        await ctx.sleep(0.2)

    db.execute("select noeta.start('endless', queue => 'a') from generate_series(1, 4)")
    async with running(app, dsn, queue=["a", "b"], concurrency=1, **options) as run:
        await run.result(await run.start(nap, queue="b"))


async def test_suspects_take_turns_and_hold_up_no_other_work_however_many_are_in_front(dsn, db):
    gated = Gated()
    async with running(gated.app, dsn, concurrency=3) as run:
        await run.start("gated", task_id="long")
        await until_async(lambda: gated.inside)
        with db.transaction():
            start_sealed(db, "suspect", 8, seals=2)
        await until_async(lambda: len(gated.inside) == 2)
        for _ in range(3):
            assert await run.result(await run.start("quick")) == "quick"
        # A crash now would seal no suspect but the one that runs.
        assert {task.task_id for task in await run.tasks(status="running")} == gated.inside

        gated.gate.set()
        for suspect in (f"suspect{n}" for n in range(1, 9)):
            assert await run.result(suspect) == "done"
            assert gated.company[suspect] <= {suspect, "long"}


@pytest.mark.parametrize("seals", [(1, 2), (2, 1)])
async def test_a_suspect_never_runs_beside_a_task_that_was_sealed_once(dsn, db, seals):
    gated = Gated()
    start_sealed(db, "first", 1, seals[0])
    async with running(gated.app, dsn) as run:
        await until_async(lambda: gated.inside)
        with db.transaction():
            start_sealed(db, "second", 1, seals[1])
        await run.task_once("second1", lambda task: task.status == "ready")
        await run.result(await run.start("quick"))
        gated.gate.set()
        assert await run.result("second1") == "done"
        assert gated.company["second1"] == {"second1"}


@pytest.mark.parametrize("seals", [0, 2])
async def test_large_tasks_are_held_up_to_a_budget_and_small_ones_pass_those_that_wait(dsn, db, seals):
    app, gate, inside = App(), asyncio.Event(), []

    async def hold():
        inside.append(None)
        await gate.wait()

    @app.workflow
    async def large(ctx, _):
        await ctx.step("hold", hold, retry_safe=True)

    @app.workflow
    async def small(ctx):
        return "small"

    db.execute("select noeta.start('large', to_jsonb(repeat('x', 3000000)), n::text) from generate_series(1, 6) n")
    for _ in range(seals):
        db.execute("""select count(*) from generate_series(1, 6) n, noeta.claim('doomed' || n, 'default', 1, '1 h')""")
        db.execute("update noeta._task set lease_until = now() where holder is not null")
    async with running(app, dsn, concurrency=4) as run:
        await until_async(lambda: len(inside) == (1 if seals else 3))
        assert await run.result(await run.start(small)) == "small"
        assert len(inside) == (1 if seals else 3)
        gate.set()
        for n in range(1, 7):
            await run.result(str(n))


async def test_a_stream_of_wakes_shares_its_looks(dsn, monkeypatch):
    monkeypatch.setattr(_claimer, "_LOOK_AGAIN", 30)
    async with running(Gated().app, dsn) as run:
        await until_async(lambda: run.worker.health()["listening"])
        await run.result(await run.start("quick"))
        looks = count_calls(monkeypatch, "next_due")
        for _ in range(10):
            await run.result(await run.start("quick"))
    assert not looks


async def test_two_idle_workers_listen_and_those_that_stand_by_take_over_from_the_busy(dsn, db):
    gated = Gated()
    async with AsyncExitStack() as stack:
        runs = [await stack.enter_async_context(running(gated.app, dsn, concurrency=1)) for _ in range(4)]
        await until_async(lambda: places(db) == (2, 2))
        assert all(run.worker.health()["listening"] for run in runs)
        for count in range(1, 5):
            await runs[0].start("gated", task_id=str(count))
            await until_async(lambda count=count: len(gated.inside) == count)
        await until_async(lambda: places(db) == (0, 0))

        await runs[0].cancel("4")
        await until_async(lambda: len(gated.inside) == 3)
        gated.gate.set()
        await until_async(lambda: places(db) == (2, 2))


async def test_workers_with_other_kinds_do_not_stand_in_for_each_other(dsn, db):
    app = App()

    @app.workflow
    async def rare(ctx):
        return "rare"

    async with running(Gated().app, dsn), running(Gated().app, dsn), running(app, dsn) as run:
        await until_async(lambda: places(db) == (3, 0))
        assert await run.result(await run.start(rare)) == "rare"


async def test_a_worker_polls_and_hears_cancels_while_the_places_are_held_by_frozen_ones(dsn, db):
    gated = Gated()
    async with running(gated.app, dsn) as run:
        locks = run.worker._rota._locks
    db.execute("select pg_advisory_lock(%s), pg_advisory_lock(%s)", locks)
    async with running(gated.app, dsn, poll=0.1) as run:
        await until_async(lambda: places(db) == (2, 1))
        await run.start("gated", task_id="t")
        await until_async(lambda: gated.inside)
        await run.cancel("t")
        await run.logged("t", "TaskEnded")


async def test_a_slow_sweep_is_repeated_only_after_a_hundred_times_as_long(dsn, monkeypatch):
    sweeps = []

    async def sweep(_):
        sweeps.append(time.monotonic())
        await asyncio.sleep(0.2)

    monkeypatch.setattr(_worker, "_SWEEP_SECONDS", 0.001)
    monkeypatch.setattr(Kernel, "sweep", sweep)
    checks = count_calls(monkeypatch, "check_schema")
    async with running(Gated().app, dsn):
        await until_async(lambda: len(checks) > 3)
    assert len(sweeps) == 1
