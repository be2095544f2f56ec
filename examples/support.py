"""A support desk's assistant, over the shop's own tables. It looks orders up, refunds them, and follows up later.

    psql "$SHOP_DSN" -f examples/support.sql
    export SUPPORT_MODEL=anthropic:claude-sonnet-5-5    # any Pydantic AI model, with its provider's key
    noeta-pg chat examples/support.py --id ticket-1

It is for the desk's staff: it can see every customer's orders. Refunds that bring an order's total past LIMIT wait for
a person, who has three days to answer, in the chat or with `noeta.answer`. In production, run
`noeta-pg worker examples/support.py`, and start a task for each ticket.
"""

import os
from datetime import timedelta
from decimal import Decimal
from typing import Annotated, Any

import psycopg
from psycopg.rows import DictRow, dict_row
from pydantic import Field

from noeta_pg import App
from noeta_pg.agent import RUN_AGAIN, Agent, ToolContext, tool
from noeta_pg.agent.plugins import AskUser, Schedule

LIMIT = Decimal(50)
SHOP_DSN = os.environ["SHOP_DSN"]

INSTRUCTIONS = """
You help the staff of a shop's support desk. Look an order up before you say anything about it. Amounts are in dollars.
If it is unclear which order or how much is meant, use AskUserQuestion. If a refund is denied, do not try another way.
When a parcel is still on its way, offer to check again later, with ScheduleWakeup. Be brief.
"""

ORDERS = """
select o.*, (select coalesce(sum(r.amount), 0) from refunds r where r.order_id = o.id) as refunded from orders o
"""


def shop() -> psycopg.Connection[DictRow]:
    return psycopg.connect(SHOP_DSN, row_factory=dict_row)


@tool(retry_safe=True)
def find_orders(email: str) -> list[DictRow]:
    """List a customer's 20 latest orders."""
    with shop() as db:
        query = ORDERS + "where lower(email) = lower(%s) order by placed_at desc limit 20"
        return db.execute(query, [email.strip()]).fetchall()


@tool(retry_safe=True)
def get_order(order_id: int) -> DictRow:
    """Return an order, with its status and how much of it has been refunded."""
    with shop() as db:
        return read_order(db, order_id)


def read_order(db: psycopg.Connection[DictRow], order_id: int) -> DictRow:
    if order := db.execute(ORDERS + "where id = %s", [order_id]).fetchone():
        return order
    raise LookupError(f"there is no order {order_id}")


def over_the_limit(input: dict[str, Any]) -> str | bool:
    """Earlier refunds count, so that a large one cannot pass as several small ones."""
    with shop() as db:
        order = read_order(db, input["order_id"])
    if order["refunded"] + input["amount"] <= LIMIT:
        return False
    return (
        f"Refund ${input['amount']:.2f} to {order['email']} for {order['item']}? "
        f"It cost ${order['total']}, of which ${order['refunded']:.2f} has been refunded."
    )


def find_refund(input: dict[str, Any], ctx: ToolContext) -> Any:
    """After a crash, the key tells whether the refund was made."""
    with shop() as db:
        return receipt(db, ctx.idempotency_key) or RUN_AGAIN


def receipt(db: psycopg.Connection[DictRow], key: str) -> DictRow | None:
    return db.execute("select id as refund_id, order_id, amount from refunds where key = %s", [key]).fetchone()


@tool(approval=over_the_limit, approval_timeout=timedelta(days=3), recover=find_refund)
def refund(
    ctx: ToolContext, order_id: int, amount: Annotated[Decimal, Field(gt=0, decimal_places=2)], reason: str
) -> DictRow | None:
    """Refund all or part of an order."""
    with shop() as db:
        db.execute("select from orders where id = %s for update", [order_id])  # Two tickets may be about one order.
        if made := receipt(db, ctx.idempotency_key):  # A worker that was taken for dead has got there first.
            return made
        order = read_order(db, order_id)
        if amount > (left := order["total"] - order["refunded"]):
            raise ValueError(f"only ${left} of this order is left to refund")
        db.execute(
            "insert into refunds (key, order_id, amount, reason, ticket) values (%s, %s, %s, %s, %s)",
            [ctx.idempotency_key, order_id, amount, reason, ctx.task_id],
        )
        return receipt(db, ctx.idempotency_key)


app = App()
support = app.add(
    Agent(
        "support",
        model=os.environ["SUPPORT_MODEL"],
        instructions=INSTRUCTIONS.strip(),
        tools=[find_orders, get_order, refund],
        plugins=[AskUser(timeout=timedelta(days=3)), Schedule()],
        max_steps=20,
    )
)
