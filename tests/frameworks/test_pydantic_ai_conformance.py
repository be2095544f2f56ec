"""Pydantic AI's own suite for durable engines, on the tasks of a DurableAgent."""

import pytest
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.durable_exec.conformance import DurableEngineSuite, EngineRun

from noeta_pg import App, TaskFailed
from noeta_pg.pydantic_ai import DurableAgent
from noeta_pg.pydantic_ai._steps import Steps
from noeta_pg.pydantic_ai._turns import AgentTurns
from tests.support.running import running

RECORDS = ("turn/", "ModelReplied", "ToolFinished")


class Placeholder(AbstractCapability):
    """The suite puts this on its agents. A DurableAgent brings the real one to each run."""

    engine_spec = Steps.engine_spec


class Forgetful(DurableAgent):
    """It can lose a stretch of its log, as if it had crashed before writing that."""

    snapshot_version = None
    lost = range(0)

    def keeps(self, event):
        return not (event.seq in self.lost and event.type.startswith(RECORDS))

    def fold(self, state, event):
        return super().fold(state, event) if self.keeps(event) else state


class Engine:
    """Each turn fails at its very end, so that a retry recovers it from the log."""

    name = "noeta-pg"

    def __init__(self, dsn):
        self._dsn = dsn
        self.outputs = []

    def durability(self):
        return Placeholder()

    async def run(self, agent, prompt):
        self._handler = Forgetful(agent, provider_retries=0)
        return await self._outcome(lambda client: client.start(agent.name, prompt, "t"))

    async def recover(self, run, *, after=None):
        if after is not None:
            self._handler.lost = range(self._finished[after - 1].seq + 1, self._last_seq)
        return await self._outcome(lambda client: client.retry("t"))

    async def _outcome(self, begin):
        (app := App()).add(self._handler)
        async with running(app, self._dsn) as client:
            await begin(client)
            with pytest.raises(TaskFailed):
                await client.result("t")
            events = await client.events("t")
        self._last_seq = events[-1].seq
        self._finished = [event for event in events if event.type == "turn/finished" and self._handler.keeps(event)]
        units = [event.data["name"] for event in self._finished if "result" in event.data]
        assert any("model.request" in unit for unit in units), "nothing was recorded"
        failed = [event.data["name"] for event in self._finished if "error" in event.data]
        return EngineRun("t", self.outputs.pop(), units, failed=failed)


class TestConformance(DurableEngineSuite):
    @pytest.fixture
    def engine(self, dsn, monkeypatch):
        engine, run = Engine(dsn), AgentTurns.run

        async def run_and_fail(self, turn):
            turn.attempt_seq = turn.first_seq  # As after a crash.
            try:
                engine.outputs.append(await run(self, turn))
            except Exception as error:
                engine.outputs.append(error)
            raise RuntimeError("lost at the end")

        monkeypatch.setattr(AgentTurns, "run", run_and_fail)
        return engine
