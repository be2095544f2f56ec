"""What a workflow says to other tasks, and to people who watch it."""

import asyncio
import logging

import pytest

from noeta_pg import ChildFailed, InvalidArgument, LimitExceeded, NoSuchTask, TaskEnded, TaskFailed
from tests.support.running import running


def published(db, task_id="t"):
    return db.execute("select published from noeta.tasks where task_id = %s", [task_id]).fetchone()["published"]


async def test_two_tasks_that_signal_each_other_get_each_signal_once(app, dsn, checked):
    @app.workflow
    async def player(ctx, other):
        await ctx.signal("begin")
        heard = []
        for n in range(10):
            await ctx.send(other, "ball", n)
            heard.append(await ctx.signal("ball"))
        return [heard, await ctx.close_inbox()]

    async with running(app, dsn) as run:
        await run.start(player, "b", task_id="a")
        await run.start(player, "a", task_id="b")
        await asyncio.gather(run.signal("a", "begin"), run.signal("b", "begin"))
        assert [await run.result(task) for task in "ab"] == [[list(range(10)), []]] * 2


async def test_a_send_that_nobody_can_receive_raises_there_and_the_others_arrive(app, dsn, checked):
    @app.workflow
    async def quick(ctx):
        pass

    @app.workflow
    async def flow(ctx):
        outcomes = []
        waiting = asyncio.create_task(ctx.signal("last"))
        for to, name in [("t", "a"), ("nobody", "a"), ("ended", "a"), ("t", "x" * 600), ("t", "a"), ("t", "last")]:
            try:
                await ctx.send(to, name)
                outcomes.append("sent")
                ctx.label(**{to: "reached"})
            except (NoSuchTask, TaskEnded, LimitExceeded) as refusal:
                outcomes.append(type(refusal).__name__)
        await ctx.cancel("ended")
        await waiting
        return [outcomes, await ctx.close_inbox()]

    async with running(app, dsn) as run:
        await run.result(await run.start(quick, task_id="ended"))
        outcomes, unread = await run.result(await run.start(flow, task_id="t"))
        assert (await run.task("t")).labels == {"t": "reached"}
    assert outcomes == ["sent", "NoSuchTask", "TaskEnded", "LimitExceeded", "sent", "sent"]
    assert unread == [["a", None]] * 2


async def test_a_cancelled_task_can_still_send(app, dsn, checked):
    @app.workflow
    async def lock(ctx):
        return await ctx.signal("release")

    @app.workflow
    async def holder(ctx):
        try:
            await ctx.signal("never")
        finally:
            await ctx.send("lock", "release", ctx.task_id)

    async with running(app, dsn) as run:
        await run.start(lock, task_id="lock")
        await run.waiting(await run.start(holder, task_id="t"))
        await run.cancel("t")
        assert await run.result("lock") == "t"


async def test_a_child_can_be_cancelled_and_a_detached_task_outlives_its_starter(app, dsn, checked):
    @app.workflow
    async def child(ctx):
        return await ctx.signal("go")

    @app.workflow
    async def parent(ctx):
        free = await ctx.spawn(child, detached=True, labels={"by": "parent"})
        with pytest.raises(InvalidArgument, match="is detached"):
            await ctx.join(free)
        await ctx.cancel(bound := await ctx.spawn(child), "not needed")
        with pytest.raises(ChildFailed, match="was cancelled: not needed"):
            await ctx.join(bound)
        return free

    async with running(app, dsn, queue="q") as run:
        free = await run.result(await run.start(parent, queue="q"))
        task = await run.waiting(free)
        assert (task.parent_id, task.root_id, task.queue, task.labels) == (None, free, "q", {"by": "parent"})
        await run.signal(free, "go", 1)
        assert await run.result(free) == 1


async def test_a_map_keeps_to_its_window_and_is_not_replayed_for_each_child(app, dsn, checked):
    alive, most, replays = set(), [], []

    async def work(n):
        alive.add(n)
        most.append(len(alive))
        await asyncio.sleep(0.003 * (n % 4))
        alive.remove(n)
        return n * n

    @app.workflow
    async def square(ctx, n):
        return await ctx.step("work", work, n)

    @app.workflow
    async def squares(ctx):
        replays.append(1)
        return [await ctx.map(square, []), await ctx.map(square, range(60), window=3)]

    async with running(app, dsn) as run:
        assert await run.result(await run.start(squares)) == [[], [n * n for n in range(60)]]
    assert 1 < max(most) <= 3
    assert len(replays) < 6


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"inputs": [1, object()]}, "a child's input"),
        ({"inputs": "abc"}, "inputs must be a list"),
        ({"inputs": [1], "window": 0}, "window"),
        ({"inputs": [1], "widow": 5}, "widow"),
    ],
)
async def test_a_bad_map_starts_nothing(app, dsn, arguments, message):
    @app.workflow
    async def flow(ctx):
        await ctx.map("child", **arguments)

    async with running(app, dsn) as run:
        with pytest.raises(TaskFailed, match=message):
            await run.result(await run.start(flow, task_id="t"))
        assert await run.types("t") == ["TaskCreated", "TaskEnded"]


async def test_progress_labels_and_log_lines_show_once_however_often_it_is_replayed(app, dsn, checked, caplog):
    @app.workflow
    async def flow(ctx):
        ctx.label(stage="new", owner="nobody")
        for n in range(3):
            ctx.publish(done=n, **{f"round {n}": True})
            ctx.log.warning("round %d", n)
            await ctx.signal("go")
        ctx.label(stage="over")
        ctx.publish(done=3)
        ctx.log.warning("100% done")

    async with running(app, dsn) as run:
        await run.start(flow, task_id="50%s")
        for n in range(3):
            await run.logged("50%s", "Waiting", n + 1)
            assert published(checked, "50%s")["done"] == n
            checked.execute("""select noeta.label('50%s', '{"owner": "ada"}')""")
            await run.signal("50%s", "go")
        await run.result("50%s")
        assert (await run.task("50%s")).labels == {"stage": "over", "owner": "ada"}
    assert published(checked, "50%s") == {"done": 3, "round 0": True, "round 1": True, "round 2": True}
    lines = [record for record in caplog.records if record.name == "noeta_pg.task"]
    assert [line.getMessage() for line in lines] == [
        f"task '50%s': {text}" for text in ("round 0", "round 1", "round 2", "100% done")
    ]
    assert {(line.task_id, line.levelno, line.funcName) for line in lines} == {("50%s", logging.WARNING, "flow")}


async def test_progress_shows_while_a_step_runs_and_too_much_of_it_is_an_error(app, dsn, db):
    async def look():
        return published(db)

    @app.workflow
    async def flow(ctx):
        ctx.publish(stage="step")
        assert await ctx.step("look", look) == {"stage": "step"}
        ctx.publish(stage="transaction")
        assert await ctx.transaction("look", lambda conn: published(db)) == {"stage": "transaction"}
        ctx.publish(stage="x" * 70_000)

    async with running(app, dsn) as run:
        with pytest.raises(TaskFailed, match="over the limit of 64 KiB"):
            await run.result(await run.start(flow, task_id="t"))
