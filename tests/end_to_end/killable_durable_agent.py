"""A Pydantic AI agent that notes each call in a file, and hangs in the one that its prompt names until "go" exists."""

import time
from pathlib import Path

from pydantic_ai import Agent, ModelResponse, RunContext, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from noeta_pg import App, current_step
from noeta_pg.pydantic_ai import DurableAgent


def note(what, hang_in):
    with Path(f"{current_step().task_id}.calls").open("a") as calls:
        print(what, file=calls)
    while what == hang_in and not Path("go").exists():
        time.sleep(0.02)


def reply(messages, info):
    turn = len(messages) // 2
    note(f"model{turn}", messages[0].parts[0].content)
    if turn < 2:
        return ModelResponse([ToolCallPart(["look", "pay"][turn], {}, "same-id")])
    return ModelResponse([TextPart(messages[-1].parts[0].model_response_str())])


agent = Agent(FunctionModel(reply), name="teller")


@agent.tool
def look(ctx: RunContext) -> str:
    note("look", ctx.prompt)
    return "seen"


@agent.tool
def pay(ctx: RunContext) -> str:
    note("pay", ctx.prompt)
    return "paid"


app = App()
app.add(DurableAgent(agent, retry_safe=["look"]))
