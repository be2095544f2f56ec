"""A user's agent, which runs its first message as a background job, and after that repeats what it is told."""

import json

from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from noeta_pg import App
from noeta_pg.agent import Agent
from noeta_pg.agent.plugins import Shell


async def reply(messages, info):
    if len(messages) == 1:
        command = messages[0].parts[-1].content
        yield {0: DeltaToolCall("Bash", json.dumps({"command": command, "run_in_background": True}))}
    else:
        yield " | ".join(part.content for part in messages[-1].parts)


app = App()
app.add(Agent("developer", model=FunctionModel(stream_function=reply), plugins=[Shell(approval=False)]))
