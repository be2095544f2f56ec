"""A replay gives each call its own result, and plain asyncio means in a workflow what it means elsewhere."""

import asyncio
import contextvars
import dataclasses
import functools
import gc
import itertools
import logging

import anyio
import pydantic
import pytest

from noeta_pg import InvalidArgument, LimitExceeded, StepFailed, TaskFailed
from tests.support import until_async
from tests.support.running import running


@dataclasses.dataclass
class Order:
    sku: str


class Item:
    def __init__(self, sku):
        self.sku = sku

    def price(self):
        return self.sku


class Slotted:
    __slots__ = ("sku", "unset")

    def __init__(self, sku):
        self.sku = sku


COUNT = itertools.count()
CALLS = {
    "slots": lambda ctx, sku: ctx.step("price", lambda item: item.sku, Slotted(sku)),
    "function": lambda ctx, sku: ctx.step("price", {"a": str, "b": list, "c": dict}[sku]),
    "built-in method": lambda ctx, sku: ctx.step("price", sku.upper),
    "beside mixed keys": lambda ctx, sku: ctx.step("price", lambda sku, rates: sku, sku, {1: 1, "other": 2}),
    "beside a shared object": lambda ctx, sku: ctx.step("price", lambda sku, shared: sku, sku, Order),
    "nested object": lambda ctx, sku: ctx.step("price", lambda item: None, Item([Item(sku)])),
    "keys that are tuples": lambda ctx, sku: ctx.step("price", len, {(1, 2): sku}),
    "lambdas": lambda ctx, sku: ctx.step("price", {"a": lambda: "a", "b": lambda: "b", "c": lambda: "c"}[sku]),
    "beside a changing client": lambda ctx, sku: ctx.step("price", lambda client, sku: sku, Item(next(COUNT)), sku),
    "carried with a changing client": lambda ctx, sku: ctx.step("price", lambda client=Item(next(COUNT)): sku),  # noqa: B008
    "argument": lambda ctx, sku: ctx.step("price", str, sku),
    "keyword": lambda ctx, sku: ctx.step("price", dict, order={"sku": sku}),
    "dataclass": lambda ctx, sku: ctx.step("price", repr, Order(sku)),
    "closure": lambda ctx, sku: ctx.step("price", lambda: sku),
    "partial": lambda ctx, sku: ctx.step("price", functools.partial(str, sku)),
    "method": lambda ctx, sku: ctx.step("price", Item(sku).price),
    "transaction": lambda ctx, sku: ctx.transaction("price", lambda conn, sku: sku, sku),
    "child": lambda ctx, sku: ctx.spawn("elsewhere", sku),
}


@pytest.mark.parametrize(
    ("call", "later"),
    [*((call, "bac") for call in CALLS), ("argument", "aac"), ("argument", "xbca"), ("closure", "xbca")],
)
async def test_a_call_with_the_arguments_of_another_stops_the_task(app, dsn, call, later):
    skus = "abc"

    @app.workflow
    async def flow(ctx):
        for sku in skus[:3]:
            await CALLS[call](ctx, sku)
        await ctx.signal("go")
        for sku in skus[3:]:
            await CALLS[call](ctx, sku)

    async with running(app, dsn) as run:
        await run.waiting(await run.start(flow, task_id="t"))
        skus = later
        await run.signal("t", "go")
        assert "has the arguments that the log has for the other" in (await run.stopped("t")).notice
        skus = "abc"
        await run.resume("t")
        await run.result("t")


async def test_a_swap_is_caught_in_a_snapshot_too(app, dsn, db):
    numbers = list(range(120))

    @app.workflow
    async def flow(ctx):
        for number in numbers:
            await ctx.step("square", pow, number, 2)
        await ctx.signal("go")

    async with running(app, dsn) as run:
        await run.waiting(await run.start(flow, task_id="t"))
        assert db.execute("select from noeta._snapshot").rowcount == 1
        numbers.reverse()
        await run.signal("t", "go")
        assert (await run.stopped("t")).stopped == "code_changed"


async def test_arguments_that_are_merely_different_still_fit(app, dsn):
    version = 1

    def count(seen):
        seen.append(1)
        return len(seen)

    @app.workflow
    async def flow(ctx):
        seen = []
        results = [await ctx.step("name", "{}{}".format, sku, version) for sku in "ab"]
        results += [await ctx.step("count", count, seen) for _ in range(3)]
        results += [await ctx.step("count again", lambda: count(seen)) for _ in range(2)]
        await ctx.signal("go")
        return results

    async with running(app, dsn) as run:
        await run.waiting(await run.start(flow, task_id="t"))
        version = 2
        await run.signal("t", "go")
        assert await run.result("t") == ["a1", "b1", 1, 2, 3, 4, 5]


async def test_early_signals_are_seen_in_the_order_of_the_inbox_whatever_their_names(app, dsn, db):
    @app.workflow
    async def flow(ctx):
        await ctx.step("set up", str)
        greeted = []

        async def greet():
            while True:
                greeted.append(await ctx.signal("greet"))

        greeting = asyncio.create_task(greet())
        await ctx.signal("exit")
        greeting.cancel()
        votes = {asyncio.create_task(ctx.signal(name)): name for name in ("approve", "reject")}
        done, _ = await asyncio.wait(votes, return_when=asyncio.FIRST_COMPLETED)
        return [greeted, [votes[task] for task in done]]

    db.execute("select noeta.start('flow', task_id => 't')")
    for name, data in [
        *(("greet", who) for who in "abc"),
        ("exit", ""),
        ("greet", "d"),
        ("reject", ""),
        ("approve", ""),
    ]:
        db.execute("select noeta.signal('t', %s, to_jsonb(%s::text))", [name, data])
    async with running(app, dsn) as run:
        assert await run.result("t") == [["a", "b", "c"], ["reject"]]
        assert [item["name"] for item in (await run.task("t")).unread["items"]] == ["greet", "approve"]


async def test_of_children_that_have_ended_the_first_to_end_wins_a_race(app, dsn):
    @app.workflow
    async def child(ctx):
        return await ctx.signal("end")

    @app.workflow
    async def flow(ctx):
        children = [await ctx.spawn(child, task_id=name) for name in "ab"]
        await ctx.signal("look")
        return await next(asyncio.as_completed([ctx.join(each) for each in children]))

    async with running(app, dsn) as run:
        await run.waiting(await run.start(flow, task_id="t"))
        for name in "ba":
            await run.signal(name, "end", name)
            await run.result(name)
        await run.signal("t", "look")
        assert await run.result("t") == "b"


async def test_the_loops_clock_follows_the_log(app, dsn):
    readings = []

    @app.workflow
    async def flow(ctx):
        with pytest.raises(TimeoutError), anyio.fail_after(0.02):
            await ctx.signal("never")
        timed_out = anyio.current_time()
        await ctx.step("slow", asyncio.sleep, 0.05)
        readings.append([timed_out, anyio.current_time() - timed_out])
        await asyncio.sleep(0.001)

    async with running(app, dsn) as run:
        await run.result(await run.start(flow))
    assert readings[0] == readings[1]
    assert readings[0][0] >= 0.02
    assert readings[0][1] >= 0.04


@pytest.mark.parametrize("how", ["break", "break and sleep", "held", "cycle", "raise"])
async def test_an_async_generators_finally_step_runs_once(app, dsn, how):
    calls = []

    async def pages(ctx, *held):
        try:
            while True:
                yield await ctx.step("page", int)
        finally:
            await ctx.step("close", calls.append, "close")
            await ctx.step("report", calls.append, "report")

    @app.workflow
    async def flow(ctx):
        if how in ("held", "cycle", "raise"):
            cycle = []
            cycle.append(pages(ctx, cycle))
            await anext(cycle[0])
            if how == "cycle":
                del cycle
                gc.collect(0)
        else:
            async for _ in pages(ctx):
                break
        if how != "break":
            await ctx.sleep(0.001)
        if how == "raise":
            raise LookupError

    async with running(app, dsn) as run:
        task = await run.task_once(await run.start(flow), lambda task: task.outcome)
    assert (task.outcome, calls) == ("failed" if how == "raise" else "completed", ["close", "report"])


class Picky(Exception):
    def __new__(cls, code):
        return super().__new__(cls, code)


async def test_groups_and_exceptions_that_need_arguments_are_caught_as_themselves(app, dsn):
    def fail(error):
        raise error

    group = ExceptionGroup("both", [*map(OSError, range(500)), ExceptionGroup("inner", [KeyError("k")])])

    @app.workflow
    async def flow(ctx):
        seen = []
        with pytest.raises(ExceptionGroup) as caught:
            await ctx.step("group", fail, group)
        seen += [caught.value.message, isinstance(caught.value, StepFailed)]
        try:
            await ctx.step("group", fail, group)
        except* OSError as some:
            seen.append(some.exceptions[1].args)
        except* KeyError as some:
            seen.append(some.exceptions[0].exceptions[0].args)
        with pytest.raises(pydantic.ValidationError) as invalid:
            await ctx.step("parse", pydantic.TypeAdapter(list[pydantic.PositiveInt]).validate_python, ["seven", 0])
        seen.append([[line["type"], line["loc"], line["input"]] for line in invalid.value.errors()])
        with pytest.raises(Picky):
            await ctx.step("picky", fail, Picky(1))
        await ctx.sleep(0)
        return seen

    async with running(app, dsn) as run:
        errors = [["int_parsing", [0], "seven"], ["greater_than", [1], 0]]
        assert await run.result(await run.start(flow)) == ["both", True, [1], ["k"], errors]


async def test_context_variables_reach_transactions(app, dsn):
    tenant = contextvars.ContextVar("tenant", default=None)

    async def read(conn):
        return tenant.get()

    @app.workflow
    async def flow(ctx):
        tenant.set("acme")
        return [await ctx.transaction("async", read), await ctx.transaction("sync", lambda conn: tenant.get())]

    async with running(app, dsn) as run:
        assert await run.result(await run.start(flow)) == ["acme", "acme"]


async def test_a_failure_is_logged_and_names_its_step_and_line(app, dsn, caplog):
    def convert():
        return {}["EUR"]

    @app.workflow
    async def flow(ctx):
        await ctx.step("convert", convert)

    async with running(app, dsn) as run:
        with pytest.raises(TaskFailed) as failed:
            await run.result(await run.start(flow, task_id="t"))
        await until_async(lambda: "failed in step" in caplog.text)  # It follows the commit.
    line = f"{__file__}:{flow._function.__code__.co_firstlineno + 2} in flow"
    assert [failed.value.error[key] for key in ("type", "step", "line")] == ["KeyError", "convert", line]
    [record] = [record for record in caplog.records if record.levelno == logging.ERROR]
    assert record.getMessage() == "task 't' failed in step 'convert'"
    assert isinstance(record.exc_info[1], KeyError)
    assert '{}["EUR"]' in caplog.text


@pytest.mark.parametrize("shape", ["in turn", "gathered"])
async def test_a_refused_spawn_raises_in_the_workflow(app, dsn, db, shape):
    calls, go_on = [], asyncio.Event()

    @app.workflow
    async def flow(ctx):
        async def spawn(task_id, input=None):
            try:
                return await ctx.spawn("elsewhere", input, task_id=task_id)
            except (InvalidArgument, LimitExceeded) as refusal:
                return type(refusal).__name__

        beside = asyncio.create_task(ctx.step("beside", lambda: calls.append(1) or go_on.wait()))
        await ctx.step("first", str)
        spawns = [("a",), ("taken",), ("b",), ("a",), ("big", "x" * (9 << 20)), ("taken",), ("c",)]
        if shape == "gathered":
            ids = await asyncio.gather(*(spawn(*each) for each in spawns))
        else:
            ids = [await spawn(*each) for each in spawns]
        await ctx.step("go on", lambda: asyncio.sleep(0, go_on.set()))
        await beside
        await ctx.sleep(0)
        return ids

    db.execute("select noeta.start('elsewhere', task_id => 'taken')")
    async with running(app, dsn) as run:
        invalid = "InvalidArgument"
        assert await run.result(await run.start(flow, task_id="t")) == [
            "a",
            invalid,
            "b",
            invalid,
            "LimitExceeded",
            invalid,
            "c",
        ]
        assert sorted(task.task_id for task in await run.tasks(tree="t")) == ["a", "b", "c", "t"]
    assert calls == [1]


async def test_a_result_goes_to_the_interrupted_step_that_it_names(app, dsn):
    calls = []

    async def hang(name):
        calls.append(name)
        return name if len(calls) > 2 else await asyncio.Event().wait()

    @app.workflow
    async def flow(ctx):
        return await asyncio.gather(*(ctx.step(name, hang, name) for name in ("charge", "email")))

    async with running(app, dsn) as run:
        await run.logged(await run.start(flow, task_id="t"), "StepStarted", 2)
    async with running(app, dsn) as run:
        assert [step["name"] for step in (await run.stopped("t")).in_doubt] == ["charge", "email"]
        with pytest.raises(InvalidArgument, match=r"charge \(id 0\), email \(id 1\)"):
            await run.resume("t", "result", "sent")
        await run.resume("t", "result", "sent", activity="email")
        await run.resume("t", activity="charge")
        assert await run.result("t") == ["charge", "sent"]
    assert calls == ["charge", "email", "charge"]


class Api:
    def __init__(self):
        self.token = None

    def poll(self):
        self.token = "granted"


@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize(
    "call",
    [
        lambda ctx, api: ctx.step("poll", Api.poll, api),
        lambda ctx, api: ctx.step("poll", api.poll),
        lambda ctx, api: ctx.step("poll", lambda: api.poll()),
    ],
    ids=["argument", "method", "closure"],
)
async def test_an_object_that_steps_change_is_not_taken_for_a_swap(app, dsn, call, shared):
    outside = Api()

    @app.workflow
    async def flow(ctx):
        api = outside if shared else Api()
        for _ in range(2):
            await call(ctx, api)
            await call(ctx, api)
            await ctx.signal("go")

    async with running(app, dsn) as run:
        await run.waiting(await run.start(flow, task_id="t"))
        await run.signal("t", "go")
        await run.signal("t", "go")
        assert (await run.task_once("t", lambda task: task.outcome or task.stopped)).outcome == "completed"
