"""What the tests of the OpenAI Agents SDK's own features share."""

from contextlib import AsyncExitStack

from noeta_pg.openai_agents import DurableAgent
from tests.frameworks.rig import Model
from tests.frameworks.rig_openai_agents import Scripted
from tests.frameworks.stage import Stage


def model(script):
    """A model of a script, or of a list whose nth line answers the nth request. Its `saw` has the requests."""
    lines = iter(script) if isinstance(script, list) else None
    inner = Model((lambda _: next(lines)) if lines else script)
    scripted = Scripted(inner)
    scripted.saw = inner.saw
    return scripted


class Desk(Stage):
    async def open(self, agent, input=None, *, chat=True, **options):
        """Serve an agent, and return a new task of it."""
        await self.serve(DurableAgent(agent, kind="agent", chat=chat, backoff=0.01, **options))
        return await self.start(input)

    async def tokens(self, chat):
        return (await self.client.spent(root_id=chat.id))["tokens"]


async def open_desk(dsn):
    async with AsyncExitStack() as stack:
        yield Desk(None, dsn, stack)


async def error_of(chat):
    return str((await chat.entries("turn_end"))[-1].data["error"])
