"""What the assistant can do."""

from decimal import Decimal
from typing import Annotated, Any

import db
from pydantic import Field

from noeta_pg.agent import ToolContext, tool


# The company and the user come from the task, and never from the model, so no prompt can reach another's data.
@tool(retry_safe=True)
def list_expenses(ctx: ToolContext, days: Annotated[int, Field(ge=1, le=366)] = 30) -> list[Any]:
    """List the company's expenses of the last days, the latest 100 first."""
    return db.query(
        """select user_name, purpose, dollars from assistant.expenses
        where company = %s and filed_at > now() - make_interval(days => %s) order by filed_at desc limit 100""",
        ctx.tenant,
        days,
    )


# Every attempt at one call has the same key, so the insert is safe to repeat after a crash.
@tool(approval=True, retry_safe=True)
def file_expense(ctx: ToolContext, purpose: str, dollars: Annotated[Decimal, Field(gt=0, decimal_places=2)]) -> str:
    """File one of the user's expenses, to be paid back."""
    db.query(
        """insert into assistant.expenses (key, company, user_name, purpose, dollars)
        values (%s, %s, %s, %s, %s) on conflict (key) do nothing""",
        ctx.idempotency_key,
        ctx.tenant,
        ctx.context["user"],
        purpose,
        dollars,
    )
    return f"Filed ${dollars:.2f} for {purpose}."
