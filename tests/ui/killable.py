"""An agent whose reply is different in each worker and waits halfway, and one whose effect never ends."""

import asyncio
import os
from pathlib import Path

from pydantic_ai.models.function import DeltaThinkingPart, DeltaToolCall, FunctionModel

from noeta_pg import App
from noeta_pg.agent import Agent
from noeta_pg.testing import ScriptedModel


async def reply(messages, info):
    if len(messages) == 1:
        yield {0: DeltaToolCall("look", "{}")}
        return
    yield {0: DeltaThinkingPart(content=f"I am {os.getpid()}.")}
    yield f"{os.getpid()} says "
    while not Path("go").exists():
        await asyncio.sleep(0.01)
    yield "hello."


def look():
    return "seen"


async def pay():
    Path("paid").touch()
    await asyncio.Event().wait()


app = App()
app.add(Agent("bot", model=FunctionModel(stream_function=reply), tools=[look]))
app.add(Agent("payer", model=ScriptedModel(ScriptedModel.call("pay"), "I do not know."), tools=[pay]))
