"""A Python agent that hands refunds to the Node worker in refund.ts. docs/languages.md says how to run the two.

Its model is a stand-in that needs no key. For a real one, set MODEL to a Pydantic AI name.
"""

import json
import os
from collections.abc import AsyncIterator

from pydantic_ai.messages import ModelMessage, ToolReturnPart, UserPromptPart
from pydantic_ai.models.function import AgentInfo, DeltaToolCall, DeltaToolCalls, FunctionModel

from noeta_pg import App
from noeta_pg.agent import Agent
from noeta_pg.agent.plugins import Subagents


async def stand_in(messages: list[ModelMessage], _: AgentInfo) -> AsyncIterator[str | DeltaToolCalls]:
    """Pass each message to the subagent, and its report back."""
    match messages[-1].parts[-1]:
        case UserPromptPart(content=message):
            yield {0: DeltaToolCall("Agent", json.dumps({"prompt": message}))}
        case ToolReturnPart(content=report):
            yield f"Payments says: {report}"


app = App()
app.add(
    Agent(
        "desk",
        model=os.environ.get("MODEL") or FunctionModel(stream_function=stand_in, model_name="stand-in"),
        instructions="You work at a shop's support desk. Hand refunds to the refund agent, and pass on what it says.",
        # A kind and its description, with no handler: some other worker runs it.
        plugins=[Subagents({"refund": "Pays a refund, if a manager approves. Tell it the order and the amount."})],
    )
)
