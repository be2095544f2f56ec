"""Tasks that never end, and tasks that end with nothing lost."""

import asyncio

import pytest

from noeta_pg import InvalidArgument, TaskEnded, TaskFailed, current_step
from noeta_pg.worker import Claim
from noeta_pg.workflow._stored import Stored
from tests.support.running import running
from tests.support.waiting import until_async
from tests.workflow.test_going_back import retry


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


async def test_two_branches_can_close_the_inbox_and_one_gets_what_was_unread(app, dsn, checked):
    @app.workflow
    async def batch(ctx):
        return await asyncio.gather(ctx.close_inbox(), ctx.close_inbox())

    checked.execute("select noeta.start('batch', task_id => 't'), noeta.signal('t', 'item', '1')")
    async with running(app, dsn) as run:
        assert await run.result("t", 5) == [[["item", 1]], []]


async def test_a_cancelled_task_can_close_its_inbox_and_pass_on_what_was_unread(app, dsn, checked):
    @app.workflow
    async def heir(ctx):
        return await ctx.signal("item")

    @app.workflow
    async def batch(ctx):
        try:
            await ctx.signal("never")
        finally:
            for name, data in await ctx.close_inbox():
                await ctx.send("heir", name, data)

    async with running(app, dsn) as run:
        await run.start(heir, task_id="heir")
        await run.waiting(await run.start(batch, task_id="t"))
        await run.signal("t", "item", 1)
        await run.cancel("t")
        assert await run.result("heir", 5) == 1


async def test_a_listener_takes_no_signal_that_a_restart_would_lose(app, dsn, checked):
    @app.workflow
    async def collect(ctx, carried):
        if carried is not False:
            return [*carried, await ctx.signal("item")]
        items = []

        async def listen():
            while True:
                items.append(await ctx.signal("item"))

        listener = asyncio.create_task(listen())
        try:
            await ctx.sleep(0.001)
            await ctx.restart(items)
        finally:
            await ctx.approve("Go on?")
            listener.cancel()

    async with running(app, dsn) as run:
        await run.start(collect, False, task_id="t")
        (request,) = await run.requests("t")
        await run.signal("t", "item", 1)
        await run.answer("t", request.request_id, "allow")
        assert await run.result("t", 5) == [1]


@pytest.mark.parametrize("ends_by", ["closing", "returning"])
async def test_a_wake_reads_only_the_front_of_a_backlog(app, dsn, checked, monkeypatch, ends_by):
    read, unread = [], Stored.unread

    async def counted(self, spans):
        read.append(len(items := await unread(self, spans)))
        return items

    @app.workflow
    async def entity(ctx, first):
        await ctx.sleep(0.001)
        for n in range(first, first + 70):
            assert await ctx.receive("rare", "common") == ("common" if n % 150 else "rare", n)
        if first < 280:
            await ctx.restart(first + 70)
        assert sum(read) < 1000
        return ends_by == "closing" and [n for _, n in await ctx.close_inbox()] == list(range(350, 1500))

    monkeypatch.setattr(Stored, "unread", counted)
    checked.execute("select noeta.start('entity', '0', 't')")
    checked.execute(
        "select noeta.signal('t', case n % 150 when 0 then 'rare' else 'common' end, to_jsonb(n))"
        " from generate_series(0, 1499) n"
    )
    async with running(app, dsn) as run:
        assert await run.result("t") is (ends_by == "closing")
        assert ((await run.task("t")).unread or {}).get("count") == (None if ends_by == "closing" else 1150)


@pytest.mark.parametrize("mishap", ["the claim goes", "a cancel and a retry"])
async def test_whichever_append_is_interrupted_each_signal_and_reply_goes_once(app, dsn, checked, monkeypatch, mishap):
    append, left = Claim.append, {}

    async def interrupted(claim, *events, **patch):
        left[claim.task_id] = left.get(claim.task_id, -1) - 1
        if left[claim.task_id] == 0 and mishap == "the claim goes":
            await append(claim, release=True)
        elif left[claim.task_id] == 0:
            checked.execute("select noeta.cancel(%s)", [claim.task_id])
        await append(claim, *events, **patch)

    @app.workflow
    async def relay(ctx, run):
        call = await ctx.next_call("n")
        await ctx.send("sink", ctx.task_id, call.data)
        await ctx.sleep(0.001)
        await call.reply(call.data)
        if run == 0:
            await ctx.restart(1)
        for _, n in await ctx.close_inbox():
            await ctx.send("sink", ctx.task_id, n)

    monkeypatch.setattr(Claim, "append", interrupted)
    checked.execute("select noeta.start('nobody', task_id => 'sink')")
    async with running(app, dsn) as run:
        for task_id in "123456":
            left[task_id] = int(task_id)
            with checked.transaction():
                checked.execute("select noeta.start('relay', '0', %s)", [task_id])
                checked.execute("select noeta.signal(%s, 'n', to_jsonb(n)) from generate_series(0, 2) n", [task_id])
            if (await run.task_once(task_id, lambda task: task.outcome)).outcome == "cancelled":
                await retry(checked, None, task_id)
            await run.result(task_id)
            sent = checked.execute("select item from noeta.inbox where item ->> 'name' = %s order by seq", [task_id])
            assert [row["item"]["data"] for row in sent] == [0, 1, 2], task_id
            assert [reply["value"] for reply in await run.logged(task_id, "Replied")] == [0, 1], task_id
            assert left[task_id] <= 0


async def test_a_call_that_close_inbox_returns_is_told_so_while_the_task_goes_on(app, dsn):
    @app.workflow
    async def counter(ctx):
        await ctx.signal("stop")
        await ctx.close_inbox()
        await ctx.approve("Archive?")

    async with running(app, dsn) as run:
        await run.start(counter, task_id="t")
        call = asyncio.create_task(run.call("t", "add"))
        await run.task_once("t", lambda task: task.inbox_seq)
        await run.signal("t", "stop")
        with pytest.raises(TaskEnded, match="closed its inbox"):
            await call
