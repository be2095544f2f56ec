"""Tasks that never end, and tasks that end with nothing lost."""

import asyncio

import pytest

from noeta_pg import InvalidArgument, TaskEnded, TaskFailed, current_step
from tests.support.running import running
from tests.support.waiting import until_async


def prune(db):
    while db.execute("select noeta.prune('0 s', 20) as n").fetchone()["n"]:
        pass


def count(db, view):
    return db.execute(f"select count(*) from noeta.{view}").fetchone()["count"]


@pytest.mark.parametrize("waits_between", [False, True])
async def test_no_signal_is_lost_or_reordered_and_the_past_can_be_pruned(app, dsn, checked, waits_between):
    @app.workflow
    async def collect(ctx, seen):
        if waits_between and len(seen) % 10 == 5:
            await ctx.sleep(0.01)
            prune(checked)
        _, n = await ctx.receive("odd", "even")
        if n < 40:
            await ctx.restart([*seen, n])
        return [seen, await ctx.message(), await ctx.signal("other")]

    async with running(app, dsn) as run:
        with checked.transaction():
            checked.execute(
                "select noeta.start('collect', '[]', 't'), noeta.say('t', 'hi'), noeta.signal('t', 'other')"
            )
            checked.execute("select noeta.signal('t', 'odd', to_jsonb(n)) from generate_series(0, 19) n")
        for n in range(20, 41):
            await run.signal("t", "odd" if n % 2 else "even", n)
        assert await run.result("t") == [list(range(40)), "hi", None]
        assert (await run.task("t")).input == list(range(40))


async def test_each_run_has_its_own_keys_requests_and_children_and_prune_reclaims_them(app, dsn, checked):
    keys = []

    @app.workflow
    async def child(ctx, waits):
        return waits and await ctx.signal("go")

    @app.workflow
    async def cycle(ctx, n):
        if n == 0:
            await ctx.spawn(child, True, task_id="slow")
        await ctx.step("work", lambda: keys.append(current_step().idempotency_key))
        await ctx.join(await ctx.spawn(child, False))
        assert await ctx.approve("Again?")
        await ctx.restart(n + 1)

    async with running(app, dsn) as run:
        await run.start(cycle, 0, task_id="t")
        asked = []
        for _ in range(4):
            asked.append((await run.requests("t"))[0].request_id)
            await run.answer("t", asked[-1], "allow")
        (request,) = await run.requests("t")
        assert len({*asked, request.request_id}) == len(set(keys)) == 5

        events = count(checked, "events where task_id = 't'")
        prune(checked)
        assert count(checked, "events where task_id = 't'") < events / 3
        assert count(checked, "tasks") == 3
        assert (await run.task("slow")).status == "waiting"

        fork = checked.execute("select noeta.fork('slow', 2)").fetchone()["fork"]
        assert (await run.waiting(fork)).parent_id is None
        with pytest.raises(Exception, match="has been pruned"):
            checked.execute("select noeta.fork('t', 5)")
        await run.answer("t", request.request_id, "deny")
        with pytest.raises(TaskFailed, match="AssertionError"):
            await run.result("t")


@pytest.mark.parametrize("how", ["gather", "task group", "forgotten branch"])
async def test_a_branch_can_restart_and_finally_blocks_run_first(app, dsn, checked, how):
    cleaned = []

    async def restarts(ctx):
        await ctx.restart("again")

    @app.workflow
    async def flow(ctx, input=None):
        if input:
            return input
        try:
            if how == "gather":
                await asyncio.gather(ctx.approve("Never answered"), restarts(ctx))
            elif how == "task group":
                async with asyncio.TaskGroup() as group:
                    group.create_task(ctx.signal("never"))
                    group.create_task(restarts(ctx))
            else:
                branch = asyncio.create_task(restarts(ctx))
                await ctx.signal("never")
                await branch
        except Exception:
            return "caught"
        finally:
            await ctx.step("clean", cleaned.append, 1)

    async with running(app, dsn) as run:
        assert await run.result(await run.start(flow)) == "again"
    assert cleaned == [1]


async def test_a_loop_of_restarts_can_be_cancelled_and_retried(app, dsn, checked):
    goes_on = True

    @app.workflow
    async def spin(ctx, n):
        return await ctx.restart(n + 1) if goes_on else n

    async with running(app, dsn) as run:
        await run.start(spin, 0, task_id="t")
        await run.task_once("t", lambda task: task.input > 5)
        await run.cancel("t")
        with pytest.raises(TaskFailed, match="was cancelled"):
            await run.result("t")
        goes_on = False
        checked.execute("select noeta.retry('t')")
        assert await run.result("t") > 5


async def test_every_signal_is_either_returned_by_close_inbox_or_refused(app, dsn, checked):
    @app.workflow
    async def batch(ctx):
        first = await ctx.signal("item")
        await ctx.sleep(0.05)
        rest = await ctx.close_inbox()
        with pytest.raises(InvalidArgument, match="the inbox is closed"):
            await ctx.signal("item")
        await ctx.approve("Send?")
        return [first, *rest]

    async with running(app, dsn) as run:
        await run.start(batch, task_id="t")
        await run.say("t", "hello")
        accepted = []

        async def refused():
            try:
                await run.signal("t", "item", len(accepted))
            except TaskEnded as refusal:
                return str(refusal)
            return accepted.append(len(accepted))

        assert await until_async(refused) == "task t: it has closed its inbox"
        await run.answer("t", (await run.requests("t"))[0].request_id, "allow")
        assert await run.result("t") == [0, [None, "hello"], *(["item", n] for n in accepted[1:])]
        assert (await run.task("t")).unread is None
