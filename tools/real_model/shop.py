"""The app that the workers run."""

import os
from pathlib import Path

from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from noeta_pg import App
from noeta_pg.agent import Agent, tool


@tool(approval=True)
def refund(order: int) -> str:
    """Refund an order."""
    with Path(os.environ["LEDGER"]).open("a") as ledger:
        print(f"order {order} by pid {os.getpid()}", file=ledger)
    return f"refunded order {order}"


app = App()
app.add(
    Agent(
        "shop",
        model=OpenAIChatModel("smollm2", provider=OpenAIProvider(base_url=os.environ["MODEL_URL"], api_key="none")),
        model_settings={"temperature": 0, "max_tokens": 48},
        instructions="You work in a shop. Use the tool to refund an order.",
        tools=[refund],
        max_steps=3,
    )
)
