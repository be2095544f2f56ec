"""What a workflow function can rely on. The worker runs in the test's own loop."""

import asyncio
import contextlib
import contextvars
import dataclasses
import threading
from datetime import UTC, datetime, timedelta

import pytest
from psycopg.rows import dict_row

from noeta_pg import App, ChildFailed, StepFailed, TaskFailed, WaitTimeout, current_step
from tests.support import until_async
from tests.support.running import running


async def test_a_waiting_workflow_has_no_holder_and_its_steps_run_once(app, dsn):
    calls = []

    @app.workflow
    async def refund(ctx, order):
        amount = await ctx.step("quote", lambda: calls.append("quote") or order["price"])
        if not await ctx.approve(f"Refund {amount}?"):
            return "declined"
        await ctx.step("pay", calls.append, "pay")
        return await ctx.signal("confirmed")

    async with running(app, dsn) as run:
        await run.start(refund, {"price": 5}, "t")
        [request] = await run.requests()
        assert request.detail == {"prompt": "Refund 5?"}
        assert (await run.waiting("t")).holder is None
    async with running(app, dsn) as run:
        await run.answer("t", request.request_id, "allow")
        await run.signal("t", "confirmed", {"receipt": 7})
        assert await run.result("t") == {"receipt": 7}
    assert calls == ["quote", "pay"]


@pytest.mark.parametrize(
    "value",
    [{"bb": 1, "a": (1, 2), "é": 0, 3: None}, 1e22, 1e-7, 1.5e300, -0.0, 2.0, 10**30, "a\0b\ud83d", "\\u0000", [[]]],
    ids=ascii,
)
async def test_a_value_is_the_same_on_the_first_run_as_on_a_replay(app, dsn, value):
    seen = []

    @app.workflow
    async def flow(ctx):
        seen.append(repr(await ctx.step("make", lambda: value)))
        await ctx.sleep(0)

    async with running(app, dsn) as run:
        await run.result(await run.start(flow))
    assert len(seen) == 2
    assert seen[0] == seen[1]


class Declined(ValueError):
    def __init__(self, *, code):
        super().__init__(f"declined: {code}")
        self.code = code


async def test_a_step_raises_the_same_exception_on_a_replay(app, dsn):
    seen = []

    def charge():
        raise Declined(code=51)

    @app.workflow
    async def flow(ctx):
        try:
            await ctx.step("charge", charge)
        except Declined as error:
            seen.append((str(error), error.code, isinstance(error, StepFailed)))
        await ctx.sleep(0)

    async with running(app, dsn) as run:
        await run.result(await run.start(flow))
    assert seen == [("declined: 51", 51, True)] * 2


async def test_a_steps_exception_whose_class_cannot_be_found_keeps_all_its_bases(app, dsn):
    class Local(ConnectionError, ValueError, LookupError):
        pass

    def fail():
        raise Local(111, "refused")

    @app.workflow
    async def flow(ctx):
        try:
            await ctx.step("fail", fail)
        except StepFailed as error:
            return [error.errno, *(isinstance(error, base) for base in Local.__bases__)]

    async with running(app, dsn) as run:
        assert await run.result(await run.start(flow)) == [111, True, True, True]


@dataclasses.dataclass(frozen=True)
class FrozenError(Exception):
    errno: int


@pytest.mark.parametrize("error", [FileNotFoundError(2, "gone"), FrozenError(2)], ids=type)
async def test_a_steps_exception_keeps_attributes_that_are_not_plainly_set(app, dsn, error):
    def fail():
        raise error

    @app.workflow
    async def flow(ctx):
        try:
            await ctx.step("fail", fail)
        except type(error) as caught:
            return caught.errno

    async with running(app, dsn) as run:
        assert await run.result(await run.start(flow)) == 2


async def test_suspending_cannot_be_swallowed_and_records_no_finally_step(app, dsn):
    calls = []

    @app.workflow
    async def flow(ctx):
        try:
            await ctx.signal("go")
        except (Exception, asyncio.CancelledError):
            calls.append("swallowed")
        finally:
            await ctx.step("clean", calls.append, "clean")

    @app.workflow
    async def stubborn(ctx):
        while True:
            try:
                return await ctx.signal("go")
            except BaseException:
                if gave_up:
                    raise

    gave_up = False
    async with running(app, dsn) as run:
        for kind in ("flow", "stubborn"):
            await run.start(kind, task_id=kind)
            await run.waiting(kind)
        assert calls == []
        for kind in ("flow", "stubborn"):
            await run.signal(kind, "go")
            await run.result(kind)
    gave_up = True
    assert calls == ["clean"]


async def test_suspending_is_no_exception_to_the_callers_of_a_finally_block(app, dsn):
    caught, span = [], contextvars.ContextVar("span")

    async def hold(ctx):
        token = span.set("held")
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(ctx.signal("go"))
        finally:
            span.reset(token)
            async with asyncio.timeout(3600):
                await asyncio.gather(ctx.step("free", str))

    @app.workflow
    async def flow(ctx):
        try:
            await hold(ctx)
        except Exception as error:
            caught.append(error)

    async with running(app, dsn) as run:
        await run.waiting(await run.start(flow, task_id="t"))
        await run.signal("t", "go")
        await run.result("t")
    assert caught == []


@pytest.mark.parametrize("cause", ["cancel", "failure"])
@pytest.mark.parametrize("shape", ["gather", "groups", "detached", "timeout"])
async def test_every_branch_cleans_up_when_the_workflow_is_cut_short(app, dsn, shape, cause):
    freed = []

    @app.workflow
    async def flow(ctx):
        async def hold():
            async with asyncio.timeout(3600 if shape == "timeout" else None):
                try:
                    await ctx.signal("never")
                finally:
                    await ctx.step("free", freed.append, 1)
                    await ctx.step("free more", freed.append, 2)

        async def fail():
            raise ValueError(await ctx.signal("fail"))

        async def group(*branches):
            async with asyncio.TaskGroup() as tasks:
                for branch in branches:
                    tasks.create_task(branch)

        if shape == "groups":
            await group(group(group(hold())), fail())
        else:
            held = asyncio.create_task(hold())
            await (fail() if shape == "detached" else asyncio.gather(held, fail()))

    async with running(app, dsn) as run:
        await run.waiting(await run.start(flow, task_id="t"))
        await (run.cancel("t") if cause == "cancel" else run.signal("t", "fail"))
        with pytest.raises(TaskFailed):
            await run.result("t")
    assert freed == [1, 2]


async def test_an_effect_finishes_though_a_branch_beside_it_fails(app, dsn):
    gates, calls = [asyncio.Event(), asyncio.Event()], []

    @app.workflow
    async def flow(ctx):
        async def pay(gate):
            calls.append(await ctx.step("pay", gate.wait))
            await ctx.step("ship", calls.append, "ship")

        await asyncio.gather(*map(pay, gates), ctx.step("boom", int, "x"))

    async with running(app, dsn) as run:
        await run.start(flow, task_id="t")
        for count, gate in enumerate(gates, 1):
            await run.logged("t", "StepFinished", count)
            gate.set()
        with pytest.raises(TaskFailed, match="invalid literal"):
            await run.result("t")
    assert calls == [True, True]


async def test_deadlines_that_have_passed_share_a_wake_and_keep_their_order(app, dsn):
    @app.workflow
    async def flow(ctx):
        order = []

        async def nap(n):
            moment = datetime.fromtimestamp(100 - n, UTC)
            with contextlib.suppress(WaitTimeout):
                await (ctx.sleep(moment) if n < 10 else (ctx.signal if n % 2 else ctx.ask)("s", timeout=moment))
            order.append(n)

        await asyncio.gather(*map(nap, range(30)))
        return order

    async with running(app, dsn) as run:
        assert await run.result(await run.start(flow, task_id="t")) == list(reversed(range(30)))
        assert (await run.types("t")).count("Waiting") == 1


async def test_a_request_that_the_workflow_gave_up_on_is_closed(app, dsn, db):
    @app.workflow
    async def flow(ctx):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(ctx.approve("Go?"), 0.01)
        return await ctx.step("look", lambda: db.execute("select request_id from noeta.requests").fetchall())

    async with running(app, dsn) as run:
        assert await run.result(await run.start(flow)) == []


async def test_early_signals_and_messages_are_kept_in_order(app, dsn):
    @app.workflow
    async def flow(ctx):
        await ctx.signal("go")
        return [await ctx.signal("n"), await ctx.message(), await ctx.signal("n"), await ctx.message()]

    async with running(app, dsn) as run:
        await run.start(flow, task_id="t")
        await run.waiting("t")
        for n in (1, 2):
            await run.signal("t", "n", n)
            await run.say("t", f"m{n}")
        await run.signal("t", "go")
        assert await run.result("t") == [1, "m1", 2, "m2"]
        assert (await run.types("t")).count("Waiting") == 1


async def test_gathered_branches_replay_in_the_order_that_they_ran(app, dsn):
    second_done = asyncio.Event()
    orders = []

    async def first():
        await second_done.wait()

    async def release():
        second_done.set()
        return "b"

    @app.workflow
    async def flow(ctx):
        order = []

        async def branch(name, before, work):
            await ctx.step("before", before)
            order.append(name)
            return await ctx.step("same name", work)

        results = await asyncio.gather(branch("a", first, lambda: "a"), branch("b", lambda: None, release))
        orders.append(order)
        await ctx.sleep(0)
        return results

    async with running(app, dsn) as run:
        assert await run.result(await run.start(flow)) == ["a", "b"]
    assert orders == [["b", "a"], ["b", "a"]]


async def test_a_wait_is_served_while_another_branch_runs_a_step(app, dsn):
    approved = threading.Event()

    @app.workflow
    async def flow(ctx):
        async def ask():
            await ctx.approve("Go?")
            await ctx.sleep(0.01)
            await ctx.step("tell", approved.set)

        return await asyncio.gather(ctx.step("long", approved.wait), ask(), ctx.signal("end"))

    async with running(app, dsn) as run:
        await run.start(flow, task_id="t")
        [request] = await run.requests()
        await run.answer("t", request.request_id, "allow")
        await until_async(approved.is_set)
        await run.waiting("t")
        await run.signal("t", "end", 3)
        assert await run.result("t") == [True, None, 3]


async def test_several_requests_are_open_at_once_and_answered_in_any_order(app, dsn):
    @app.workflow
    async def flow(ctx):
        return await asyncio.gather(
            ctx.approve("A?"), ctx.ask("Colour?", ["Red", "Blue"]), ctx.ask("Sides?", ["x", "y"], multi=True)
        )

    async with running(app, dsn) as run:
        await run.start(flow, task_id="t")
        assert len(await run.requests()) == 3
        await run.answer("t", "question-2", data={"answers": {"answer": {"selected": ["y"], "other": "z"}}})
        await run.answer("t", "question-1", data=" blue")
        await run.answer("t", "approval-0", "deny")
        assert await run.result("t") == [False, "Blue", ["y", "z"]]


async def test_a_timeout_raises_and_a_later_signal_goes_to_the_next_wait(app, dsn):
    @app.workflow
    async def flow(ctx):
        with pytest.raises(WaitTimeout):
            await ctx.signal("s", timeout=0.02)
        with pytest.raises(WaitTimeout):
            await ctx.approve("?", timeout=timedelta(milliseconds=20))
        await ctx.notify("both timed out")
        return await ctx.signal("s")

    async with running(app, dsn) as run:
        await run.start(flow, task_id="t")
        await run.logged("t", "core/notice")
        await run.signal("t", "s", "late")
        assert await run.result("t") == "late"


async def test_asyncio_timeouts_are_durable_and_stop_a_running_step(app, dsn):
    stopped = asyncio.Event()

    async def for_ever():
        try:
            await asyncio.Event().wait()
        finally:
            stopped.set()

    @app.workflow
    async def flow(ctx):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(ctx.step("slow", for_ever), 0.02)
        await asyncio.sleep(3600)

    async with running(app, dsn) as run:
        await run.start(flow, task_id="t")
        await until_async(stopped.is_set)
        assert (await run.waiting("t")).wait["on"] == "timer"
        await run.cancel("t")
        with pytest.raises(TaskFailed, match="was cancelled"):
            await run.result("t")


async def test_children_join_in_spawn_order_and_wake_their_parent_once(app, dsn):
    @app.workflow
    async def square(ctx, n):
        await ctx.sleep((3 - n % 4) / 100)
        return n * n

    @app.workflow
    async def parent(ctx, count):
        return await ctx.join([await ctx.spawn(square, n) for n in range(count)]) + await ctx.join([])

    async with running(app, dsn) as run:
        assert await run.result(await run.start(parent, 30, "t")) == [n * n for n in range(30)]
        assert (await run.types("t")).count("InputTaken") == 1


async def test_more_children_than_one_append_takes(app, dsn, db):
    @app.workflow
    async def parent(ctx):
        await ctx.join([await ctx.spawn("elsewhere") for _ in range(10_001)])

    async with running(app, dsn) as run:
        await run.start(parent, task_id="t")
        await run.waiting("t")
    assert db.execute("select count(*) as n from noeta.tasks where parent_id = 't'").fetchone()["n"] == 10_001


async def test_a_failed_child_raises_in_its_parent(app, dsn):
    @app.workflow
    async def child(ctx):
        raise KeyError("sku")

    @app.workflow
    async def parent(ctx):
        try:
            await ctx.join(await ctx.spawn(child, task_id="kid"))
        except ChildFailed as failed:
            return [failed.task_id, failed.error["type"]]

    async with running(app, dsn) as run:
        assert await run.result(await run.start(parent)) == ["kid", "KeyError"]


async def test_retries_back_off_by_waiting_and_keep_the_idempotency_key(app, dsn):
    attempts = []

    def flaky():
        attempts.append(current_step())
        raise ConnectionError("down")

    @app.workflow
    async def flow(ctx):
        await ctx.step("call", flaky, retries=2, backoff=0.01)

    async with running(app, dsn) as run:
        with pytest.raises(TaskFailed, match="ConnectionError: down") as failed:
            await run.result(await run.start(flow, task_id="t"))
        assert (await run.types("t")).count("Waiting") == 2
    assert "in flaky" in failed.value.error["traceback"]
    assert [step.attempt for step in attempts] == [1, 2, 3]
    assert len({step.idempotency_key for step in attempts}) == 1
    assert len({step.epoch for step in attempts}) == 3


@pytest.mark.parametrize("value", [object(), float("nan"), "x" * (9 << 20)], ids=["object", "nan", "huge"])
@pytest.mark.parametrize("where", ["step", "transaction", "workflow"])
async def test_a_result_that_cannot_be_stored_fails_the_task_once(app, dsn, where, value):
    calls = []

    def make(*_):
        calls.append(1)
        return value

    @app.workflow
    async def flow(ctx):
        if where == "workflow":
            return make()
        return await getattr(ctx, where)("make", make, retries=3)

    async with running(app, dsn) as run:
        with pytest.raises(TaskFailed, match="result"):
            await run.result(await run.start(flow))
    assert calls == [1]


class Falsy(Exception):
    def __len__(self):
        return 0


@pytest.mark.parametrize(
    "error", [SystemExit(3), asyncio.CancelledError(), ValueError("a\0b\ud800" * 10**6), Falsy()], ids=type
)
@pytest.mark.parametrize("in_step", [False, True])
async def test_whatever_is_raised_fails_only_its_own_task(app, dsn, error, in_step):
    async def boom():
        raise error

    @app.workflow
    async def flow(ctx, fail):
        if fail:
            await (ctx.step("boom", boom) if in_step else boom())

    async with running(app, dsn) as run:
        with pytest.raises(TaskFailed) as failed:
            await run.result(await run.start(flow, True))
        assert (failed.value.outcome, failed.value.error["type"]) == ("failed", type(error).__name__)
        assert await run.result(await run.start(flow, False)) is None


@pytest.mark.parametrize("style", ["sync", "async"])
async def test_a_transaction_commits_with_its_record_or_not_at_all(app, dsn, db, style):
    db.execute("create table ledger (n int)")

    def write(conn, n):
        conn.execute("insert into ledger values (%s)", [n])
        return 10 // n

    async def write_async(conn, n):
        await conn.execute("insert into ledger values (%s)", [n])
        return 10 // n

    @app.workflow
    async def flow(ctx):
        function = write if style == "sync" else write_async
        result = await ctx.transaction("good", function, 2)
        with pytest.raises(ZeroDivisionError):
            await ctx.transaction("bad", function, 0)
        await ctx.sleep(0)
        return result

    async with running(app, dsn) as run:
        assert await run.result(await run.start(flow)) == 5
    assert db.execute("select n from ledger").fetchall() == [{"n": 2}]


@pytest.mark.parametrize("style", ["sync", "async"])
async def test_a_transaction_leaves_no_settings_for_the_next(app, dsn, style):
    query = "select current_setting('search_path') = 'mine', set_config('search_path', 'mine', false)"

    def meddle(conn):
        row, conn.row_factory = conn.execute(query).fetchone(), dict_row
        return row

    async def meddle_async(conn):
        row, conn.row_factory = await (await conn.execute(query)).fetchone(), dict_row
        return row

    @app.workflow
    async def flow(ctx):
        return [await ctx.transaction("meddle", meddle if style == "sync" else meddle_async) for _ in range(2)]

    async with running(app, dsn, concurrency=1) as run:
        assert await run.result(await run.start(flow)) == [[False, "mine"]] * 2


async def test_a_transaction_whose_connection_dies_runs_again_and_commits_once(app, dsn, db):
    db.execute("create table ledger (n int)")
    calls = []

    async def write(conn):
        calls.append(1)
        await conn.execute("insert into ledger values (%s)", [len(calls)])
        if len(calls) == 1:
            await conn.execute("select pg_terminate_backend(pg_backend_pid())")

    @app.workflow
    async def flow(ctx):
        await ctx.transaction("write", write)

    async with running(app, dsn) as run:
        await run.result(await run.start(flow))
    assert db.execute("select n from ledger").fetchall() == [{"n": 2}]


async def test_a_transaction_that_lost_its_connection_does_not_run_again_after_a_cancel(app, dsn, db):
    calls = []

    async def write(conn):
        calls.append(1)
        if len(calls) == 1:
            db.execute("select noeta.cancel('t')")
            await conn.execute("select pg_terminate_backend(pg_backend_pid())")

    @app.workflow
    async def flow(ctx):
        await ctx.transaction("write", write)

    db.execute("select noeta.start('flow', task_id => 't')")
    async with running(app, dsn, listen=False) as run:
        with pytest.raises(TaskFailed, match="was cancelled"):
            await run.result("t")
    assert calls == [1]


async def test_a_cancel_stops_the_running_step_and_lets_the_workflow_clean_up(app, dsn):
    calls = []

    async def for_ever():
        calls.append("began")
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.1)
            calls.append("stopped")

    @app.workflow
    async def flow(ctx):
        try:
            await ctx.step("work", for_ever)
        finally:
            await ctx.step("undo", calls.append, "undo")

    async with running(app, dsn) as run:
        await run.start(flow, task_id="t")
        await until_async(lambda: calls)
        await run.cancel("t", turn_only=True)
        await run.cancel("t", "no longer needed")
        with pytest.raises(TaskFailed, match="was cancelled: no longer needed"):
            await run.result("t")
    assert calls == ["began", "stopped", "undo"]


async def test_an_approval_followed_by_a_cancel_starts_nothing(app, dsn, db):
    calls = []

    @app.workflow
    async def flow(ctx):
        if await ctx.approve("Pay?"):
            await ctx.step("pay", calls.append, "pay")

    async with running(app, dsn) as run:
        await run.start(flow, task_id="t")
        await run.requests()
        db.execute("select noeta.answer('t', 'approval-0', 'allow'), noeta.cancel('t')")
        with pytest.raises(TaskFailed, match="was cancelled"):
            await run.result("t")
    assert calls == []


@pytest.mark.parametrize("change", ["renamed", "inserted", "removed", "raises", "prompt", "child"])
async def test_changed_code_stops_the_task_until_it_fits_again(app, dsn, change):
    changed = None

    @app.workflow
    async def flow(ctx):
        if changed == "removed":
            return "wrong"
        if changed == "raises":
            raise NameError("oops")
        if changed == "inserted":
            await ctx.step("new", str)
        value = await ctx.step("b" if changed == "renamed" else "a", lambda: "right")
        await ctx.spawn("elsewhere", task_id="another" if changed == "child" else "kid")
        await ctx.approve("Pay 500?" if changed == "prompt" else "Pay 5?")
        return value

    async with running(app, dsn) as run:
        await run.start(flow, task_id="t")
        await run.requests()
        changed = change
        await run.answer("t", "approval-2", "allow")
        task = await run.stopped("t")
        assert task.stopped == "code_changed"
        assert "no longer fits" in task.notice
        changed = None
        await run.resume("t")
        assert await run.result("t") == "right"


@pytest.mark.parametrize(("action", "expected"), [("retry", "second try"), ("result", "by hand")])
async def test_an_interrupted_effect_waits_for_an_operators_choice(app, dsn, action, expected):
    calls = []

    async def pay():
        calls.append(1)
        if len(calls) == 1:
            await asyncio.Event().wait()
        return "second try"

    @app.workflow
    async def flow(ctx):
        return await asyncio.gather(ctx.step("pay", pay), ctx.approve("Also?"))

    async with running(app, dsn) as run:
        await run.start(flow, task_id="t")
        await run.requests()
    async with running(app, dsn) as run:
        assert "pay" in (await run.stopped("t")).notice
        await run.say("t", "a message is no choice")
        assert (await run.stopped("t")).stopped == "effect_in_flight"
        assert calls == [1]
        await run.resume("t", action, "by hand")
        await run.requests()
        await run.answer("t", "approval-1", "allow")
        assert await run.result("t") == [expected, True]


async def test_an_unattended_workflow_fails_rather_than_ask(app, dsn):
    @app.workflow
    async def flow(ctx):
        await ctx.approve("Anyone?")

    async with running(app, dsn) as run:
        with pytest.raises(TaskFailed) as failed:
            await run.result(await run.start(flow, options={"unattended": True}))
    assert failed.value.error["code"] == "needs_human"


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda ctx: asyncio.open_connection("127.0.0.1", 1), "do that in ctx.step"),
        (lambda ctx: ctx.step("outer", lambda: ctx.step("inner", str)), "not inside a step"),
        (lambda ctx: ctx.step("called", 5), "needs a function"),
        (lambda ctx: ctx.sleep(datetime(2030, 1, 1)), "no time zone"),  # noqa: DTZ001
        (lambda ctx: ctx.sleep(timedelta.max), "too far away"),
        (lambda ctx: ctx.step("s", str, retries=None), "number of retries"),
        (lambda ctx: ctx.spawn("k", task_id=7), "task_id must be"),
        (lambda ctx: ctx.join(["stranger"]), "ids that"),
        (lambda ctx: ctx.spawn("k", {1, 2}), "input cannot be stored"),
    ],
)
async def test_a_mistake_fails_the_task_with_its_cause(app, dsn, mistake, message):
    @app.workflow
    async def flow(ctx):
        await mistake(ctx)

    async with running(app, dsn) as run:
        with pytest.raises(TaskFailed, match=message):
            await run.result(await run.start(flow))


async def test_a_long_workflow_comes_back_from_its_snapshot_as_from_its_log(dsn, db):
    app, runs = App(), []

    async def square(n):
        runs.append(n)
        return {"square": n * n}

    async def branch(ctx, order, name):
        for n in range(2):
            await ctx.step(name, square, n)
            order.append(name)

    @app.workflow
    async def long(ctx):
        order = []
        await asyncio.gather(branch(ctx, order, "a"), branch(ctx, order, "b"))
        total = sum([(await ctx.step("square", square, n))["square"] for n in range(100)])
        first = await ctx.step("order", list, order)
        for _ in range(2):
            total += await ctx.signal("add")
        return [total, order == first]

    async with running(app, dsn) as run:
        for task_id, forget in (("cached", False), ("uncached", True)):
            await run.waiting(await run.start(long, task_id=task_id))
            assert db.execute("select from noeta._snapshot").rowcount == 1
            if forget:
                db.execute("update noeta._snapshot set state = '{}'")
            await run.signal(task_id, "add", 1)
            await run.signal(task_id, "add", 2)
            assert await run.result(task_id) == [328353, True]
    assert len(runs) == 2 * 104
    assert db.execute("select from noeta._snapshot").rowcount == 0
