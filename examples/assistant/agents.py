"""The agents that the workers run."""

import os

import db
import scripted
from expenses import file_expense, list_expenses

from noeta_pg import App
from noeta_pg.agent import Agent
from noeta_pg.agent.plugins import Budget, Title

MODEL = os.environ.get("ASSISTANT_MODEL") or scripted.model

budget = Budget(
    tokens=lambda ctx: db.daily_tokens(ctx.tenant),
    scope="tenant",
    per="day",
    message="Your company has used today's budget. It is renewed at midnight UTC.",
)

app = App()
app.add(
    Agent(
        "assistant",
        model=MODEL,
        instructions=lambda ctx: f"Help {ctx.context['user']} of {ctx.tenant} with expenses. Be brief, in plain text.",
        tools=[list_expenses, file_expense],
        plugins=[Title(), budget],
    )
)
app.add(Agent("digest", model=MODEL, tools=[list_expenses], plugins=[budget], one_shot=True))
