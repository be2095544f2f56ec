"""A retry of an agent's task repeats no finished tool call."""

import pytest

from noeta_pg import current_step
from noeta_pg.pydantic_ai import DurableAgent
from tests.agent.test_durable_agent import Script, begin_under, call
from tests.support.running import running
from tests.workflow.test_going_back import failed, retry


@pytest.mark.parametrize("rules", [1, 2])
async def test_a_durable_agent_goes_on_from_the_tool_call_that_failed(app, dsn, checked, rules):
    script, calls = Script([call("pay", to="a")], [call("pay", to="b")]), []
    agent = script.agent()

    @agent.tool_plain(requires_approval=True)
    async def pay(to: str) -> str:
        calls.append((to, current_step().idempotency_key))
        if len(calls) == 2:
            raise ConnectionError
        return to

    app.add(DurableAgent(agent))
    async with running(app, dsn) as run:
        with begin_under(rules):
            await run.start("shop", "go", "t")
            for _ in "ab":
                await run.answer("t", (await run.requests("t"))[0].request_id, "allow")
            await failed(run)
        await retry(checked)
        assert await run.result("t") == "a|b"
    assert [to for to, _ in calls] == ["a", "b", "b"]
    assert (len({key for _, key in calls}), len(script.asked)) == (2, 3)
