"""A user's agents, which dawdle in a first reply and in their effects, where a test wants to strike."""

import asyncio
import os
from pathlib import Path

from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from noeta_pg import App
from noeta_pg.agent import Agent, tool
from noeta_pg.testing import ScriptedModel


async def reply(messages, info):
    parts = [part for message in messages for part in message.parts]
    if results := [part.content for part in parts if part.part_kind == "tool-return"]:
        yield f"I was told: {results[0]}"
    elif parts[-1].content == "pay":
        yield {0: DeltaToolCall("pay", "{}")}
    else:
        yield "Once upon "
        while not Path("go").exists():
            await asyncio.sleep(0.01)
        yield "a time."


async def pay():
    with Path("payments").open("a") as payments:
        payments.write(f"{os.getpid()}\n")
    await asyncio.Event().wait()


@tool(parallel=True)
async def send(ctx, to: str):
    with Path(f"{ctx.task_id}.sent").open("a") as sent:
        sent.write(to)
    while to != "a" and not Path("go").exists():
        await asyncio.sleep(0.01)
    return "sent"


app = App()
app.add(Agent("teller", model=FunctionModel(stream_function=reply), tools=[pay]))
app.add(
    Agent("mailer", model=ScriptedModel([ScriptedModel.call("send", to=to) for to in "abc"], "Done."), tools=[send])
)
