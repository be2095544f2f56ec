"""examples/support.py, with a scripted model."""

import runpy
import threading
from datetime import timedelta
from pathlib import Path

import pytest

from noeta_pg.testing import Sandbox
from tests.support import connect, until_async
from tests.support.running import running
from tests.support.scripted import Scripted, call

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def shop(empty_dsn):
    with connect(empty_dsn) as shop:
        shop.execute((EXAMPLES / "support.sql").read_text())
        yield shop


@pytest.fixture
def example(shop, empty_dsn, monkeypatch):
    monkeypatch.setenv("SHOP_DSN", empty_dsn)
    monkeypatch.setenv("SUPPORT_MODEL", "test")
    return runpy.run_path(str(EXAMPLES / "support.py"))


def refunds(shop):
    return [row["amount"] for row in shop.execute("select amount from refunds order by id")]


def refund(amount):
    return call("refund", order_id=1, amount=amount, reason="it leaks")


def test_a_ticket_from_the_question_to_the_follow_up(example, shop, postgres):
    model = example["support"].model = Scripted(
        call("find_orders", email=" One@Example.com"),
        call("AskUserQuestion", questions=[{"question": "Which order?"}]),
        [refund(30), refund(30), refund(100)],
        call("ScheduleWakeup", delay_seconds=86400, prompt="Check on the mug"),
        "Done.",
        call("get_order", order_id=2),
        "It has come.",
    )
    with Sandbox(example["app"], server=postgres.dsn) as desk:

        def answer(*decision, **data):
            desk.settle()
            [request] = desk.requests()
            desk.answer("t", request.request_id, *decision, **data)
            return request.detail

        desk.start("support", "They want their money back", "t")
        answer(data="the kettle")
        desk.settle()
        assert refunds(shop) == [30]
        assert "of which $30.00 has been refunded" in answer("allow")["prompt"]
        answer("allow")
        desk.settle()
        assert refunds(shop) == [30, 30]
        assert "a kettle" in model.results[0]
        assert "a teapot" not in model.results[0]
        assert "only $60.00 of this order is left" in model.results[4]

        shop.execute("update orders set status = 'delivered' where id = 2")
        desk.advance(timedelta(days=1))
        assert '"status":"delivered"' in model.results[-1]


@pytest.mark.parametrize("paid", [True, False], ids=["after paying", "before paying"])
async def test_a_worker_lost_during_a_refund_pays_it_once_and_needs_nobody(example, shop, dsn, monkeypatch, paid):
    model = example["support"].model = Scripted(refund(30), "Done.")
    real, stuck, release = example["refund"]._function, threading.Event(), threading.Event()

    def hang(**arguments):
        if paid:
            real(**arguments)
        stuck.set()
        release.wait()

    try:
        with monkeypatch.context() as patch:
            patch.setattr(example["refund"], "_function", hang)
            async with running(example["app"], dsn, grace=0) as run:
                await run.start("support", "Refund it", "t")
                await until_async(stuck.is_set)
        assert refunds(shop) == [30] * paid
        async with running(example["app"], dsn) as run:
            await run.logged("t", "TurnEnded")
    finally:
        release.set()
    assert refunds(shop) == [30]
    assert model.results == ['{"refund_id":1,"order_id":1,"amount":"30.00"}']
