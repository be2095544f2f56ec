"""How a claim's calls reach the kernel: past locked rows, cancelled callers and appends that can never be made."""

import asyncio
import gc

import pytest

from noeta_pg import App, Event, Handler, TaskFailed
from noeta_pg.worker._kernel import Ask, Kernel
from tests.support import connect, until_async
from tests.support.running import running

END = {"outcome": "completed"}


def app_with(**steps):
    """An app with a handler for each function of a claim, and with `quick`, whose tasks end at once."""
    app = App()
    for kind, step in {"quick": lambda claim: claim.append(end=END), **steps}.items():
        members = {"kind": kind, "initial": lambda _: None, "fold": lambda *_: None}
        app.add(type(kind, (Handler,), members | {"step": lambda _, state, claim, step=step: step(claim)})())
    return app


def count(db, where):
    return db.execute(f"select count(*) from noeta.tasks where {where}").fetchone()["count"]


@pytest.mark.parametrize("hold", ["select noeta.signal('parent', 'note')", "select noeta.watch('parent')"])
async def test_the_finished_children_of_a_locked_parent_take_no_slots_and_few_calls(dsn, db, monkeypatch, hold):
    gate, batches, append_many = asyncio.Event(), [], Kernel.append_many

    async def counted(self, appends, patient):
        batches.append(len(appends))
        return await append_many(self, appends, patient)

    async def child(claim):
        await gate.wait()
        await claim.append(end=END)

    def parent(claim):
        return claim.append(children=[{"kind": "child"}] * 60, wait={"on": "signal", "ids": ["never"], "only": True})

    monkeypatch.setattr(Kernel, "append_many", counted)
    async with running(app_with(parent=parent, child=child), dsn, concurrency=20) as run:
        await run.waiting(await run.start("parent", task_id="parent"))
        with connect(dsn, autocommit=False) as application:
            application.execute(hold)
            gate.set()
            await until_async(lambda: count(db, "kind = 'child' and status = 'running'") == 60)
            await run.result(await run.start("quick"))
            await until_async(lambda: batches[-3:] == [1, 1, 1])  # One child at a time asks for them all.
        await until_async(lambda: count(db, "kind = 'child' and outcome = 'completed'") == 60)
        assert not run.worker.counters["claim_lost"]


@pytest.mark.parametrize("call", [lambda claim: claim.append(Event("Noted")), lambda claim: claim.take()])
async def test_a_task_that_waited_for_its_row_goes_on_only_when_it_has_a_slot_again(dsn, db, call):
    locked, other_may_end, order = asyncio.Event(), asyncio.Event(), []

    async def stuck(claim):
        order.append("stuck began")
        await locked.wait()
        await call(claim)
        order.append("stuck went on")
        await claim.append(end=END)

    async def other(claim):
        order.append("other began")
        await other_may_end.wait()
        order.append("other ended")
        await claim.append(end=END)

    async with running(app_with(stuck=stuck, other=other), dsn, concurrency=1) as run:
        await run.start("stuck", task_id="stuck")
        await until_async(lambda: order)
        with connect(dsn, autocommit=False) as application:
            application.execute("select noeta.watch('stuck')")
            locked.set()
            await run.start("other")
            await until_async(lambda: "other began" in order)
        await until_async(lambda: run.worker._slots._waking)
        other_may_end.set()
        await run.result("stuck")
    assert order == ["stuck began", "other began", "other ended", "stuck went on"]


async def test_appends_are_made_once_and_in_order_though_their_callers_are_cancelled(dsn):
    async def impatient(claim):
        appends = [asyncio.create_task(claim.append(Event(name))) for name in ("First", "Second")]
        await asyncio.sleep(0)
        for append in appends:
            append.cancel()
        await asyncio.wait(appends)
        await claim.append(Event("Third"), end=END)

    async with running(app_with(impatient=impatient), dsn) as run:
        await run.result(task_id := await run.start("impatient"))
        assert await run.types(task_id) == ["TaskCreated", "First", "Second", "Third", "TaskEnded"]


@pytest.mark.parametrize("call", ["append", "take"])
async def test_a_write_that_is_refused_after_its_caller_has_left_logs_no_error(dsn, db, caplog, call):
    async def abandon(write):
        leaving = asyncio.create_task(write)
        await asyncio.sleep(0)
        leaving.cancel()

    async def impatient(claim):
        await abandon(claim.append(wait={"on": "children", "ids": ["nobody"]}))
        await claim.take()
        db.execute("update noeta._task set epoch = epoch + 1")
        await abandon(claim.append(Event("Late")) if call == "append" else claim.take())
        await asyncio.Event().wait()

    async with running(app_with(impatient=impatient), dsn) as run:
        await run.start("impatient")
        await until_async(lambda: "claim_lost" in caplog.text)
    gc.collect()  # An error that nobody has read is logged when its task is collected.
    assert [record.levelname for record in caplog.records] == ["WARNING"]


@pytest.mark.parametrize("code", ["query_canceled", "out_of_memory", "internal_error", "numeric_value_out_of_range"])
async def test_an_append_that_can_never_be_made_fails_its_own_task_with_the_cause(dsn, db, code):
    db.execute(f"""
        create function refuse() returns trigger language plpgsql as $$
        begin raise 'it is too much' using errcode = '{code}'; end $$;
        create trigger refuse before insert on noeta._event
        for each row when (new.type = 'Heavy') execute function refuse();
        select noeta.start(kind, task_id => kind) from unnest(array['heavy', 'quick']) kind
    """)
    async with running(app_with(heavy=lambda claim: claim.append(Event("Heavy"))), dsn) as run:
        await run.result("quick")
        with pytest.raises(TaskFailed, match="cannot make this append: it is too much"):
            await run.result("heavy")
        assert not run.worker.counters["claim_lost"]


async def test_a_prepared_call_outlasts_a_migration_that_replaces_its_function(dsn, db):
    async with running(app_with(), dsn) as run:
        await run.result(await run.start("quick"))
        prepared = await run.worker._host.kernel.call("select count(*) from pg_prepared_statements")
        assert prepared[0]["count"]
        [made] = db.execute("select pg_get_functiondef('noeta.append_many'::regproc) as sql")
        with db.transaction():
            db.execute("drop function noeta.append_many")
            db.execute(made["sql"])
        await run.result(await run.start("quick"))
        assert not run.worker.counters["claim_lost"]


async def test_a_stopping_worker_gives_its_grace_to_a_task_that_waits_for_its_row(dsn):
    began, locked = asyncio.Event(), asyncio.Event()

    async def stuck(claim):
        began.set()
        await locked.wait()
        await claim.append(Event("Noted"))
        await claim.append(end=END)

    async with running(app_with(stuck=stuck), dsn, concurrency=1, grace=60) as run:
        await run.start("stuck", task_id="stuck")
        await began.wait()
        with connect(dsn, autocommit=False) as application:
            application.execute("select noeta.watch('stuck')")
            locked.set()
            await until_async(lambda: run.worker._host.locked.is_awaited("stuck"))
            run.worker.stop()
        await run.result("stuck")


@pytest.mark.parametrize("has_own_handler", [False, True])
async def test_claims_wait_for_the_disk_only_on_a_worker_with_a_handler_of_the_users(dsn, monkeypatch, has_own_handler):
    app, asked, arguments = app_with() if has_own_handler else App(), set(), Ask.arguments
    monkeypatch.setattr(
        Ask, "arguments", lambda ask, durable, code: asked.add(durable) or arguments(ask, durable, code)
    )

    @app.workflow
    async def nothing(ctx):
        pass

    async with running(app, dsn) as run:
        await run.result(await run.start(nothing))
    assert asked == {has_own_handler}
