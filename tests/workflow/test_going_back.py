"""A retry goes on from where a task went wrong, and a fork from any point, and neither repeats what stands."""

import asyncio
import contextlib

import psycopg
import pytest

from noeta_pg import ChildFailed, StepFailed, TaskFailed, WaitTimeout, current_step
from tests.support.running import running


class World:
    """Steps that note their calls and keys, and fail while their names are `down`."""

    def __init__(self, *down):
        self.down = set(down)
        self.calls = []
        self.keys = []

    async def do(self, name, *_):
        self.calls.append(name)
        self.keys.append(current_step().idempotency_key)
        if name in self.down:
            raise ConnectionError(f"{name} is down")
        return name

    def step(self, ctx, name, *arguments):
        return ctx.step(name, self.do, name, *arguments)

    def keys_of(self, name):
        return [key for called, key in zip(self.calls, self.keys, strict=True) if called == name]


async def failed(run, task_id="t"):
    with pytest.raises(TaskFailed) as failure:
        await run.result(task_id)
    return failure.value


async def sql(db, query, *arguments):
    """In a thread, since a retry waits for children that this loop runs."""
    return await asyncio.to_thread(lambda: next(iter(db.execute(query, arguments).fetchone().values())))


def retry(db, from_step=None, task_id="t"):
    return sql(db, "select noeta.retry(%s, %s)", task_id, from_step)


def refused(match):
    return pytest.raises(psycopg.errors.InvalidParameterValue, match=match)


async def test_earlier_steps_stand_and_the_failed_one_keeps_its_key(app, dsn, checked):
    world = World("ship")

    @app.workflow
    async def order(ctx):
        paid = await ctx.signal("paid")
        allowed = await ctx.approve("Ship it?")
        return [paid, allowed, await world.step(ctx, "charge"), await world.step(ctx, "ship"), await ctx.signal("paid")]

    async with running(app, dsn) as run:
        await run.start(order, task_id="t")
        await run.signal("t", "paid", 1)
        await run.signal("t", "paid", 2)
        await run.answer("t", (await run.requests("t"))[0].request_id, "allow")
        await failed(run)
        await retry(checked)
        await failed(run)
        world.down.clear()
        await retry(checked)
        assert await run.result("t") == [1, True, "charge", "ship", 2]
    assert world.calls == ["charge", "ship", "ship", "ship"]
    assert len(set(world.keys_of("ship"))) == 1


async def test_from_an_earlier_step_that_one_gets_a_new_key_and_nobody_is_asked_twice(app, dsn, checked):
    world = World("ship")

    @app.workflow
    async def order(ctx):
        await world.step(ctx, "reserve")
        await world.step(ctx, "charge")
        answers = [await ctx.approve("Ship it?"), await ctx.signal("address")]
        await world.step(ctx, "ship")
        return answers

    async with running(app, dsn) as run:
        await run.start(order, task_id="t")
        await run.signal("t", "address", "Mill Lane")
        await run.answer("t", (await run.requests("t"))[0].request_id, "allow")
        await failed(run)
        for _ in range(2):
            await retry(checked, "charge")
            await failed(run)
        world.down.clear()
        await retry(checked)
        assert await run.result("t") == [True, "Mill Lane"]
    assert [len(set(world.keys_of(name))) for name in ("reserve", "charge", "ship")] == [1, 3, 1]
    assert world.calls.count("reserve") == 1


async def test_an_approval_of_other_words_is_asked_again(app, dsn, checked):
    world, prices = World("pay"), iter([10, 9000])

    @app.workflow
    async def order(ctx):
        price = await ctx.step("quote", next, prices)
        if await ctx.approve(f"Pay {price}?", name="pay"):
            return await world.step(ctx, "pay")
        return "denied"

    async with running(app, dsn) as run:
        await run.start(order, task_id="t")
        await run.answer("t", (await run.requests("t"))[0].request_id, "allow")
        await failed(run)
        await retry(checked, "quote")
        (request,) = await run.requests("t")
        assert request.detail["prompt"] == "Pay 9000?"
        await run.answer("t", request.request_id, "deny")
        assert await run.result("t") == "denied"


@pytest.mark.parametrize("by", ["a step", "its own code"])
async def test_a_saga_that_has_compensated_needs_a_step_named(app, dsn, checked, by):
    world = World("ship")

    @app.workflow
    async def saga(ctx):
        await world.step(ctx, "charge")
        try:
            if by == "its own code" and world.down:
                raise KeyError("EUR")
            return await world.step(ctx, "ship")
        except Exception as error:
            await world.step(ctx, "refund")
            raise RuntimeError("gave up") from error

    async with running(app, dsn) as run:
        await run.start(saga, task_id="t")
        await failed(run)
        world.down.clear()
        with refused('it ran step "refund"'):
            await retry(checked)
        with refused('has a step "chrage"|it ran step'):
            await retry(checked, "chrage")
        await retry(checked, "charge")
        assert await run.result("t") == "ship"
    assert [call for call in world.calls if call != "ship"] == ["charge", "refund", "charge"]
    assert len(set(world.keys_of("charge"))) == 2


async def test_naming_the_failed_step_passes_over_what_followed_and_naming_a_later_one_keeps_the_failure(
    app, dsn, checked
):
    world = World("ship", "alert")

    @app.workflow
    async def order(ctx):
        await world.step(ctx, "charge")
        try:
            return await world.step(ctx, "ship")
        except ConnectionError:
            await world.step(ctx, "alert")
            raise

    async with running(app, dsn) as run:
        await run.start(order, task_id="t")
        assert (await failed(run)).error["step"] == "alert"
        world.down.clear()
        await retry(checked, "alert")
        assert (await failed(run)).error["step"] == "ship"
        await retry(checked, "ship")
        assert await run.result("t") == "ship"
    assert world.calls == ["charge", "ship", "alert", "alert", "ship"]


async def test_a_failure_that_was_handled_stands(app, dsn, checked):
    world = World("first choice", "ship")

    @app.workflow
    async def order(ctx):
        try:
            await world.step(ctx, "first choice")
        except ConnectionError:
            await world.step(ctx, "second choice")
        return await world.step(ctx, "ship")

    async with running(app, dsn) as run:
        await run.start(order, task_id="t")
        await failed(run)
        world.down.clear()
        await retry(checked)
        await run.result("t")
    assert world.calls == ["first choice", "second choice", "ship", "ship"]


@pytest.mark.parametrize("how", ["gather", "task group"])
async def test_of_steps_side_by_side_only_those_without_a_result_run_again(app, dsn, checked, how):
    world = World("b", "c")

    async def slow():
        world.calls.append("slow")
        await asyncio.sleep(30 if world.down else 0)

    async def branch(ctx, name):
        return await ctx.step("send", world.do, name)

    @app.workflow
    async def fan(ctx):
        await branch(ctx, "a")
        calls = [branch(ctx, "b"), branch(ctx, "c"), ctx.step("slow", slow, retry_safe=True)]
        if how == "gather":
            return await asyncio.gather(*calls)
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(call) for call in calls]
        return [task.result() for task in tasks]

    async with running(app, dsn) as run:
        await run.start(fan, task_id="t")
        await failed(run)
        world.down.clear()
        with refused('3 steps are named "send", so give the number of one: 0, 1, 2'):
            await retry(checked, "send")
        await retry(checked)
        assert await run.result("t") == ["b", "c", None]
    assert sorted(world.calls) == ["a", "b", "b", "c", "c", "slow", "slow"]
    assert len(set(world.keys)) == 3


async def test_a_step_that_a_fix_puts_in_front_does_not_take_the_failed_ones_key(app, dsn, checked):
    world = World("ship")

    @app.workflow
    async def order(ctx):
        if not world.down and ctx.patched("log in first"):
            await world.step(ctx, "log in")
        return await world.step(ctx, "ship")

    async with running(app, dsn) as run:
        await run.start(order, task_id="t")
        await failed(run)
        world.down.clear()
        await retry(checked)
        await run.result("t")
    assert world.calls == ["ship", "log in", "ship"]
    assert world.keys[0] == world.keys[2] != world.keys[1]


@pytest.mark.parametrize("how", ["ctx", "asyncio.timeout", "wait_for"])
async def test_a_timeout_counts_afresh(app, dsn, checked, how):
    seconds = 0.05

    @app.workflow
    async def order(ctx):
        if how == "ctx":
            return await ctx.signal("paid", timeout=seconds)
        if how == "wait_for":
            return await asyncio.wait_for(ctx.signal("paid"), seconds)
        async with asyncio.timeout(seconds):
            return await ctx.signal("paid")

    async with running(app, dsn) as run:
        await run.start(order, task_id="t")
        assert (await failed(run)).error["type"] in (WaitTimeout.__name__, "TimeoutError")
        seconds = 60
        await retry(checked)
        await run.waiting("t")
        await run.signal("t", "paid", 5)
        assert await run.result("t") == 5


async def test_a_cancelled_task_goes_on_with_its_children_and_its_request(app, dsn, checked):
    world = World()

    @app.workflow
    async def child(ctx):
        await world.step(ctx, "begin")
        return await ctx.signal("go")

    @app.workflow
    async def parent(ctx):
        one = await ctx.spawn(child, task_id="c")
        return await asyncio.gather(ctx.join(one), ctx.approve("Go?"))

    async with running(app, dsn) as run:
        await run.start(parent, task_id="t")
        await run.requests("t")
        await run.logged("c", "Waiting")
        await run.cancel("t")
        await failed(run)
        with refused("it is a child, so retry its root, t"):
            await retry(checked, task_id="c")
        await retry(checked)
        await run.answer("t", (await run.requests("t"))[0].request_id, "allow")
        await run.signal("c", "go", 7)
        assert await run.result("t") == [7, True]
        with refused("it is completed"):
            await retry(checked)
    assert world.calls == ["begin"]


async def test_a_task_cancelled_before_it_began_starts_its_children_when_retried(app, dsn, checked):
    @app.workflow
    async def child(ctx):
        return 1

    @app.workflow
    async def parent(ctx):
        return await ctx.join(await ctx.spawn(child))

    checked.execute("select noeta.start('parent', task_id => 't'), noeta.cancel('t')")
    async with running(app, dsn) as run:
        await failed(run)
        await retry(checked)
        assert await run.result("t") == 1


async def test_only_the_children_that_it_needs_go_back(app, dsn, checked):
    world = World("optional", "b", "d")

    @app.workflow
    async def child(ctx, name):
        return await ctx.signal("never") if name == "unwanted" else await world.step(ctx, name)

    @app.workflow
    async def parent(ctx):
        with contextlib.suppress(ChildFailed):
            await ctx.join(await ctx.spawn(child, "optional"))
        await ctx.cancel(await ctx.spawn(child, "unwanted", task_id="unwanted"))
        return await ctx.map(child, list("abcdef"), window=2)

    async with running(app, dsn) as run:
        await run.start(parent, task_id="t")
        await failed(run)
        world.down.clear()
        await retry(checked)
        assert await run.result("t") == list("abcdef")
        assert "TaskRetried" not in await run.types("unwanted")
    assert [world.calls.count(name) for name in ("optional", *"abcef")] == [1, 1, 2, 1, 1, 1]


async def test_a_step_of_a_child_can_be_named_through_its_root(app, dsn, checked):
    world = World("ship")

    @app.workflow
    async def child(ctx):
        await world.step(ctx, "charge")
        try:
            return await world.step(ctx, "ship")
        except StepFailed:
            await world.step(ctx, "refund")
            raise

    @app.workflow
    async def parent(ctx):
        return await ctx.join(await ctx.spawn(child, task_id="c"))

    async with running(app, dsn) as run:
        await run.start(parent, task_id="t")
        await failed(run)
        world.down.clear()
        with refused('task c: after it went wrong it ran step "refund"'):
            await retry(checked)
        await retry(checked, "charge")
        assert await run.result("t") == "ship"
    assert world.calls == ["charge", "ship", "refund", "charge", "ship"]


async def test_a_child_that_is_started_again_is_another(app, dsn, checked):
    world = World("ship")

    @app.workflow
    async def child(ctx):
        return ctx.task_id

    @app.workflow
    async def parent(ctx, task_id):
        await world.step(ctx, "first")
        await world.step(ctx, "ship", await ctx.join(await ctx.spawn(child, task_id=task_id)))

    async with running(app, dsn) as run:
        for task_id, chosen in {"t": None, "u": "chosen"}.items():
            await run.start(parent, chosen, task_id=task_id) if chosen else await run.start(parent, task_id=task_id)
            await failed(run, task_id)
        world.down.clear()
        await retry(checked, "first")
        await run.result("t")
        assert len({spawned["child_id"] for spawned in await run.logged("t", "ChildSpawned")}) == 2
        await retry(checked, "first", "u")
        assert "a task has that id already" in str(await failed(run, "u"))


@pytest.mark.parametrize("ending", ["failed", "cancelled", "child"])
async def test_an_end_that_does_not_say_where_it_went_wrong_is_read_from_the_log(app, dsn, checked, ending):
    """As that of a worker of 0.1.0 does not."""
    world = World("ship")

    @app.workflow
    async def child(ctx):
        return await world.step(ctx, "ship")

    @app.workflow
    async def order(ctx):
        await world.step(ctx, "charge")
        if ending == "cancelled" and world.down:
            await ctx.sleep(0.01)
            await ctx.step("ship", asyncio.Event().wait)
        elif ending == "cancelled":
            await ctx.sleep(0.01)
        return await ctx.join(await ctx.spawn(child)) if ending == "child" else await world.step(ctx, "ship")

    async with running(app, dsn) as run:
        await run.start(order, task_id="t")
        if ending == "cancelled":
            await run.logged("t", "StepStarted", 2)
            await run.cancel("t")
        await failed(run)
        checked.execute("update noeta._event set data = data - 'fault' where type = 'TaskEnded'")
        world.down.clear()
        await retry(checked)
        assert await run.result("t") == "ship"
    assert world.calls.count("charge") == 1


async def test_a_fork_has_the_past_and_its_own_future(app, dsn, checked):
    world = World()

    @app.workflow
    async def child(ctx):
        return "from the child"

    @app.workflow
    async def order(ctx):
        past = [await ctx.join(await ctx.spawn(child)), str(ctx.uuid()), await ctx.signal("n")]
        await world.step(ctx, "charge")
        await world.step(ctx, "ship")
        return [*past, await ctx.signal("n")]

    async with running(app, dsn) as run:
        await run.start(order, task_id="t")
        await run.signal("t", "n", 1)
        await run.logged("t", "StepFinished", 2)
        await run.signal("t", "n", 2)
        original = await run.result("t")
        before = await run.events("t")
        spawned = next(event.seq for event in before if event.type == "ChildSpawned")
        with refused("a fork cannot share its child"):
            await sql(checked, "select noeta.fork('t', %s)", spawned + 1)

        fork = await sql(checked, "select new_task_id from noeta.fork_many('{t}', 'ship')")
        assert await run.events("t") == before
        assert await sql(checked, "select noeta.prune('0 s')") == 2
        await run.signal(fork, "n", 3)
        assert await run.result(fork) == [*original[:3], 3]
    assert world.calls == ["charge", "ship", "ship"]
    assert len(set(world.keys)) == 3


async def test_a_fork_in_the_middle_of_an_effect_asks_a_person(app, dsn, checked):
    world = World()

    @app.workflow
    async def order(ctx):
        return await world.step(ctx, "charge")

    async with running(app, dsn) as run:
        await run.result(await run.start(order, task_id="t"))
        for _ in range(2):
            assert await sql(checked, "select noeta.fork('t', 3, 'f')") == "f"
        assert (await run.stopped("f")).stopped == "effect_in_flight"
        with refused("another task has that id"):
            await sql(checked, "select noeta.fork('t', 2, 'f')")
    assert world.calls == ["charge"]


async def test_a_fork_keeps_a_child_that_was_named_after_the_original(app, dsn, checked):
    @app.workflow
    async def child(ctx):
        return ctx.task_id

    @app.workflow
    async def order(ctx):
        return await ctx.step("ship", str, await ctx.join(await ctx.spawn(child, task_id=f"{ctx.task_id}-pack")))

    async with running(app, dsn) as run:
        await run.result(await run.start(order, task_id="t"))
        fork = await sql(checked, "select new_task_id from noeta.fork_many('{t}', 'ship')")
        assert (await run.task_once(fork, lambda task: task.stopped or task.outcome)).result == "t-pack"


async def test_a_step_that_failed_on_the_way_to_a_restart_is_no_saga(app, dsn, checked):
    world = World("flush")

    @app.workflow
    async def cycle(ctx, n):
        if n:
            return n
        try:
            await ctx.restart(1)
        finally:
            await world.step(ctx, "unlock")
            await world.step(ctx, "flush")

    async with running(app, dsn) as run:
        await run.start(cycle, 0, task_id="t")
        await failed(run)
        world.down.clear()
        await retry(checked)
        assert await run.result("t") == 1
    assert world.calls == ["unlock", "flush", "flush"]


async def test_a_map_that_is_cancelled_half_way_goes_on_from_there(app, dsn, checked):
    world = World()

    @app.workflow
    async def child(ctx, n):
        await world.step(ctx, str(n))
        return await ctx.signal("go") if n in (8, 9, 10) else n

    @app.workflow
    async def parent(ctx):
        return await ctx.map(child, range(20), window=3)

    async with running(app, dsn) as run:
        await run.start(parent, task_id="t")
        spawned = await run.logged("t", "ChildSpawned", 11)
        await run.cancel("t")
        await failed(run)
        await retry(checked)
        for n in (8, 9, 10):
            await run.signal(spawned[n]["child_id"], "go", n)
        assert await run.result("t") == list(range(20))
    assert len(set(world.keys)) == 20


async def test_a_step_that_finished_as_its_branch_was_cancelled_is_not_run_again(app, dsn, checked):
    world = World("ship")

    @app.workflow
    async def order(ctx):
        async with asyncio.TaskGroup() as group:
            group.create_task(world.step(ctx, "ship"))
            group.create_task(ctx.step("charge", charge))

    async def charge():
        await asyncio.sleep(0)
        await world.do("charge")

    async with running(app, dsn) as run:
        await run.start(order, task_id="t")
        await failed(run)
        world.down.clear()
        await retry(checked)
        await run.result("t")
    assert len(set(world.keys_of("charge"))) == 1
