"""Typed workflows, on a worker."""

import subprocess
import sys
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from uuid import UUID, uuid4

import pytest
from pydantic import BaseModel

from noeta_pg import App, InvalidArgument, TaskFailed
from tests.support.running import running

BINARY = bytes(range(256))
DIGITS = "12345678901234567890.10"


class Order(BaseModel):
    total: Decimal
    scan: bytes = b""


@dataclass
class Receipt:
    total: Decimal
    id: UUID = field(default_factory=uuid4)
    at: datetime = field(default_factory=lambda: datetime.now(UTC))


@pytest.fixture
def app():
    return App(typed=True)


def start_in_sql(db, kind, json_text):
    return db.execute("select noeta.start(%s, %s::jsonb) as id", [kind, json_text]).fetchone()["id"]


async def test_a_replay_sees_the_values_that_the_first_run_saw(app, dsn):
    seen, charges = [], []

    def charge(order: Order) -> Receipt:
        charges.append(Receipt(order.total))
        return charges[-1]

    def book(conn) -> tuple[Decimal, bytes]:
        return conn.execute("select 1.10, %s::bytea", [BINARY]).fetchone()

    @app.workflow
    async def sell(ctx, order: Order) -> tuple[Order, Receipt]:
        receipt = await ctx.step("charge", charge, order)
        seen.append((order, receipt, await ctx.transaction("book", book)))
        await ctx.signal("go")
        return order, receipt

    order = Order(total=DIGITS, scan=BINARY)
    async with running(app, dsn) as run:
        task_id = await run.start(sell, order)
        await run.waiting(task_id)
    async with running(app, dsn) as run:
        await run.signal(task_id, "go")
        assert await run.result(task_id) == (order, *charges)
    assert seen == [(order, *charges, (Decimal("1.10"), BINARY))] * 2


async def test_a_decimal_from_sql_keeps_its_digits_in_an_input_and_a_signal(app, dsn, db):
    @app.workflow
    async def sell(ctx, order: Order) -> list[str]:
        paid = await ctx.signal("paid", type=Order)
        await ctx.signal("go")
        return [str(order.total), str(paid.total)]

    task_id = start_in_sql(db, "sell", f'{{"total": {DIGITS}}}')
    db.execute("select noeta.signal(%s, 'paid', %s::jsonb)", [task_id, f'{{"total": -{DIGITS}}}'])
    async with running(app, dsn) as run:
        await run.waiting(task_id)
    async with running(app, dsn) as run:
        await run.signal(task_id, "go")
        assert await run.result(task_id) == [DIGITS, f"-{DIGITS}"]


async def test_input_that_does_not_fit_fails_the_task_with_the_field_named(app, dsn, db):
    began = []

    @app.workflow
    async def sell(ctx, orders: list[Order]):
        began.append(orders)

    async with running(app, dsn) as run:
        with pytest.raises(TaskFailed, match=r"1\.total: Input should be a valid decimal"):
            await run.result(start_in_sql(db, "sell", '[{"total": 1}, {"total": "plenty"}]'))
    assert began == []


async def test_what_a_factory_adds_to_an_input_is_the_same_on_a_replay(app, dsn, db):
    seen = []

    @app.workflow
    async def file(ctx, receipt: Receipt):
        seen.append(receipt)
        await ctx.signal("go")

    task_id = start_in_sql(db, "file", f'{{"total": {DIGITS}}}')
    async with running(app, dsn) as run:
        await run.waiting(task_id)
    async with running(app, dsn) as run:
        await run.signal(task_id, "go")
        await run.result(task_id)
    assert len(seen) >= 2
    assert seen == [seen[0]] * len(seen)
    assert str(seen[-1].total) == DIGITS


async def test_a_result_that_does_not_fit_fails_its_step_or_its_task(app, dsn):
    def look_up() -> Order:
        return {}

    @app.workflow
    async def in_step(ctx):
        await ctx.step("look up", look_up)

    @app.workflow
    async def at_end(ctx) -> Order:
        return {}

    async with running(app, dsn) as run:
        for workflow in (in_step, at_end):
            with pytest.raises(TaskFailed, match="total: Field required"):
                await run.result(await run.start(workflow))


async def test_children_take_and_give_typed_values(app, dsn):
    @app.workflow
    async def double(ctx, order: Order) -> Order:
        return Order(total=order.total * 2, scan=order.scan)

    @app.workflow
    async def parent(ctx, order: Order) -> list[bool]:
        with pytest.raises(InvalidArgument, match="total: Field required"):
            await ctx.spawn(double, {})
        one = await ctx.join(await ctx.spawn(double, order))
        joined = await ctx.join([await ctx.spawn(double, order)])
        mapped = await ctx.map(double, [order], window=1)
        return [each == Order(total="2.20", scan=BINARY) for each in (one, *joined, *mapped)]

    async with running(app, dsn) as run:
        assert await run.result(await run.start(parent, Order(total="1.10", scan=BINARY))) == [True] * 3


async def test_an_untyped_app_ignores_annotations(dsn):
    app = App()

    def pair() -> tuple[int, int]:
        return 1, 2

    @app.workflow
    async def sell(ctx, order: Order) -> Order:
        return [order, type(await ctx.step("pair", pair)).__name__]

    async with running(app, dsn) as run:
        assert await run.result(await run.start(sell, {"total": "plenty"})) == [{"total": "plenty"}, "list"]


async def test_drawn_defaults_and_digits_outlast_a_retry_a_fork_and_a_restart(app, dsn, db):
    seen, is_down = [], True

    def ship():
        if is_down:
            raise ConnectionError

    @app.workflow
    async def file(ctx, receipt: Receipt):
        seen.append(receipt)
        if len(seen) == 3:
            return
        await ctx.step("charge", int)
        await ctx.step("ship", ship)
        if ctx.task_id == "t":
            await ctx.restart(receipt)

    db.execute("select noeta.start('file', %s::jsonb, 't')", [f'{{"total": {DIGITS}}}'])
    async with running(app, dsn) as run:
        with pytest.raises(TaskFailed):
            await run.result("t")
        is_down = False
        db.execute("select noeta.retry('t', 'charge')")
        await run.result("t", 3)
        await run.result(db.execute("select noeta.fork('t', 3) as id").fetchone()["id"])
    assert seen == [seen[0]] * 4
    assert str(seen[-1].total) == DIGITS


async def test_an_input_that_has_a_default_may_be_left_out_of_a_spawn_and_a_restart(app, dsn):
    @app.workflow
    async def count(ctx, most: int = 3) -> int:
        return most if most == 3 else await ctx.restart()

    @app.workflow
    async def parent(ctx):
        return await ctx.join([await ctx.spawn(count), await ctx.spawn(count, 5)])

    async with running(app, dsn) as run:
        assert await run.result(await run.start(parent)) == [3, 3]


CHECKED = """
from typing import Any, assert_type

from noeta_pg import App, Context

app = App(typed=True)

def count(text: str) -> int: return 0
async def fetch(n: int) -> bytes: return b""
def save(conn: Any, n: int) -> float: return 0

@app.workflow
async def child(ctx: Context, n: int) -> str: return ""

async def parent(ctx: Context) -> None:
    assert_type(await ctx.step("a", count, "x", retries=2), int)
    assert_type(await ctx.step("a", fetch, 1), bytes)
    assert_type(await ctx.transaction("a", save, 1), float)
    assert_type(await ctx.options().step("a", count, "x"), int)
    assert_type(await ctx.options().step("a", fetch, n=1), bytes)
    assert_type(await ctx.options().transaction("a", save, 1), float)
    assert_type(await ctx.join(await ctx.spawn(child, 1)), str)
    assert_type(await ctx.join([await ctx.spawn(child, 1, priority=1)]), list[str])
    assert_type(await ctx.join(await ctx.spawn("child", 1)), Any)
    assert_type(await ctx.map(child, [1], window=2), list[str])
    assert_type(await ctx.signal("a", type=int), int)
    assert_type((await ctx.next_call("a", type=int)).data, int)
    await ctx.options().step("a", count, 1)  # type: ignore
"""


@pytest.mark.timeout(600)
def test_mypy_follows_the_types_through_steps_and_children(tmp_path):
    (program := tmp_path / "program.py").write_text(CHECKED, encoding="utf-8")
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", program]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
