"""What the clients do with types. No worker is needed: SQL ends the tasks."""

import os
import subprocess
import sys
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import pytest
from pydantic import BaseModel

from noeta_pg import App, AsyncClient, InvalidArgument
from noeta_pg.client import TaskId

ROOT = Path(__file__).parents[1]
DIGITS = "12345678901234567890.10"
app = App(typed=True)


class Order(BaseModel):
    total: Decimal
    scan: bytes = b""


@dataclass
class Receipt:
    total: Decimal


@app.workflow
async def sell(ctx, order: Order) -> Receipt: ...


@app.workflow(kind="count")
async def count_to(ctx, most: int = 3) -> None: ...


def complete(db, kind, result):
    """End the tasks of a kind as a worker in another language might, with a result that is given as JSON text."""
    end = f'{{"outcome": "completed", "result": {result}}}'
    db.execute(
        "select noeta.append(task_id, epoch, '[]', %s::jsonb) from noeta.claim('test', kinds => array[%s])",
        [f'{{"end": {end}}}', kind],
    )


def test_start_writes_the_input_by_its_annotation(client):
    for order in (Order(total="1.10", scan=b"\xff"), {"total": "1.10", "scan": b"\xff"}):
        assert client.task(client.start(sell, order)).input == {"total": "1.10", "scan": "/w=="}


def test_input_that_does_not_fit_starts_nothing(client):
    with pytest.raises(InvalidArgument, match="the input of sell does not fit Order: total: Field required"):
        client.start(sell, {})
    with pytest.raises(InvalidArgument, match="the input of sell does not fit Order"):
        client.start(sell)
    with pytest.raises(InvalidArgument, match="total: Input should be a valid decimal"):
        client.start_many([{"kind": sell, "input": Order(total=1)}, {"kind": sell, "input": {"total": "x"}}])
    assert client.tasks() == []


def test_an_input_that_has_a_default_may_be_left_out(client, db):
    task_id = client.start(count_to)
    complete(db, "count", "null")
    assert client.task(task_id).input is client.result(task_id) is None


async def test_a_result_has_the_type_of_its_id_or_of_what_is_named_and_keeps_its_digits(client, db, dsn):
    task_id = client.start(sell, Order(total=1), task_id="t")
    complete(db, "sell", f'{{"total": {DIGITS}}}')
    async with AsyncClient(dsn) as other:
        again = await other.start(sell, Order(total=1), task_id="t")
        results = [await other.result(again), await other.result("t", type=sell)]
    results += [client.result(task_id), client.result("t", type=sell), client.result("t", type=Receipt)]
    assert [(type(each), str(each.total)) for each in results] == [(Receipt, DIGITS)] * 5
    assert client.result(task_id, type=dict[str, Decimal]) == {"total": Decimal(DIGITS)}
    assert client.result("t") == {"total": float(DIGITS)}

    with pytest.raises(InvalidArgument, match=r"the result of task t does not fit dict.*: total: "):
        client.result("t", type=dict[str, UUID])
    with pytest.raises(InvalidArgument, match="type must be a workflow or a type"):
        client.result("t", type="sell")


def test_start_many_takes_typed_and_named_kinds_together(client, db):
    order = Order(total="1.10", scan=b"\xff")
    tasks = [{"kind": "other"}, {"kind": sell, "input": order}, {"kind": "sell", "input": order}]
    other, typed, named = client.start_many(tasks)
    assert tasks[1]["input"] is order
    assert client.task(typed).input == client.task(named).input == {"total": "1.10", "scan": "/w=="}
    assert (type(other), type(typed), type(named)) == (str, TaskId, str)
    complete(db, "sell", '{"total": "2"}')
    assert client.result(typed) == Receipt(Decimal(2))


async def test_a_signal_writes_values_by_their_classes(client, db, dsn):
    task_id = client.start("job", Receipt(Decimal("1.10")))
    data = {"at": datetime(2026, 1, 2, tzinfo=UTC), "orders": (Order(total=1, scan=b"\xff"),)}
    client.signal(task_id, "s", data)
    async with AsyncClient(dsn) as other:
        await other.signal(task_id, "s", data)
    written = {"at": "2026-01-02T00:00:00Z", "orders": [{"total": "1", "scan": "/w=="}]}
    assert [row["item"]["data"] for row in db.execute("select item from noeta.inbox")] == [written] * 2
    assert client.task(task_id).input == {"total": "1.10"}


def test_an_untyped_workflow_ignores_its_annotations(client):
    @App().workflow
    async def loose(ctx, order: Order) -> Receipt: ...

    task_id = client.start(loose, {"total": "x"})
    assert (type(task_id), client.task(task_id).input) == (str, {"total": "x"})


def run_python(code, **variables):
    done = subprocess.run(
        [sys.executable, "-c", code], env={**os.environ, **variables}, cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_an_untyped_program_does_not_import_pydantic(dsn):
    code = """
import sys
from noeta_pg import App, Client

@App().workflow
async def job(ctx, n: int) -> int: ...

Client().signal(Client().start(job, 1), "s", [1])
assert "pydantic" not in sys.modules
"""
    run_python(code, NOETA_DSN=dsn)


def test_without_pydantic_the_extra_is_named(dsn):
    code = """
import sys, uuid
sys.modules["pydantic"] = None
from noeta_pg import App, Client, InvalidArgument

try:
    App(typed=True)
except ImportError as error:
    print(error)
try:
    Client().start("job", uuid.uuid4())
except InvalidArgument as error:
    print(error)
"""
    assert run_python(code, NOETA_DSN=dsn).count("install noeta-pg[typed]") == 2


CHECKED = """
from dataclasses import dataclass
from typing import Any, assert_type

from noeta_pg import App, AsyncClient, Client, Context, Handler, Workflow
from noeta_pg.client import TaskId

app = App(typed=True)

@dataclass
class Order: ...

@dataclass
class Receipt: ...

@app.workflow
async def sell(ctx: Context, order: Order) -> Receipt:
    return Receipt()

@app.workflow(kind="other")
async def count(ctx: Context) -> list[int]:
    return []

async def use(client: Client, other: AsyncClient, handler: Handler[int], bare: Workflow) -> None:
    assert_type(sell, Workflow[Order, Receipt])
    assert_type(client.start(sell, Order(), task_id="t"), TaskId[Receipt])
    assert_type(client.result(client.start(sell, Order())), Receipt)
    assert_type(client.result(client.start(count), timeout=1), list[int])
    assert_type(await other.result(await other.start(sell, Order())), Receipt)
    assert_type(client.result("t", type=sell), Receipt)
    assert_type(await other.result("t", type=list[Order]), list[Order])
    assert_type(client.result("t"), Any)
    assert_type(client.start("sell", 1), str)
    assert_type(client.start(handler, 1), str)
    client.task(client.start(bare, 1))
    client.task(client.start(sell, Receipt()))  # type: ignore[arg-type]
"""


@pytest.mark.timeout(600)
def test_mypy_follows_the_types_through_start_and_result(tmp_path):
    (program := tmp_path / "program.py").write_text(CHECKED, encoding="utf-8")
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", f"--cache-dir={tmp_path}", program]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
