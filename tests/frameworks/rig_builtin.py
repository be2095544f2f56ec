"""The suite's rig for noeta_pg.agent.Agent."""

from noeta_pg import agent
from tests.frameworks.function_model import Scripted
from tests.frameworks.rig import Spec

TITLE = "Built-in"
UNSUPPORTED = {}


def build(spec: Spec):
    return agent.Agent(
        spec.kind,
        model=Scripted(spec.model),
        tools=[*map(_Tool, spec.tools), *map(_asking, spec.questions)],
        one_shot=not spec.chat,
        deps=spec.deps,
        description=spec.description,
        retries=spec.retries,
        backoff=spec.backoff,
    )


class _Tool(agent.Tool):
    def __init__(self, given):
        self._given = given
        self.name, self.description, self.schema = given.name, given.description, given.schema
        self.retry_safe = given.retry_safe

    async def needs_approval(self, input):
        return self._given.approval

    async def run(self, input, ctx):
        return await self._given.run(input, ctx.deps)


def _asking(question):
    return agent.tool(lambda: agent.ask(question.text), name=question.name, retry_safe=True)
