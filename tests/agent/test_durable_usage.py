"""What a DurableAgent's model calls cost."""

from decimal import Decimal

import pytest
from pydantic_ai import Agent, ModelHTTPError, ModelResponse, RequestUsage, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from noeta_pg import App
from noeta_pg.pydantic_ai import DurableAgent
from tests.agent.test_durable_agent import SHORT, answer, begin_under
from tests.support.running import running


@pytest.mark.parametrize("rules", [1, 2])
async def test_each_model_call_counts_once_in_its_task_and_in_the_tree(dsn, db, rules):
    outages = [ModelHTTPError(503, "small")]

    async def reply(messages, info):
        if outages:
            raise outages.pop()
        part = ToolCallPart("pay", {}) if len(messages) == 1 else TextPart("paid")
        return ModelResponse([part], usage=RequestUsage(input_tokens=100, output_tokens=7, cost=Decimal("0.25")))

    app, agent = App(), Agent(FunctionModel(reply, model_name="small"), name="shop")
    agent.tool_plain(name="pay", requires_approval=True)(lambda: "ok")
    app.add(DurableAgent(agent, backoff=SHORT))

    @app.workflow
    async def parent(ctx):
        return await ctx.join(await ctx.spawn("shop", "go", task_id="t"))

    with begin_under(rules):
        async with running(app, dsn) as run:
            await run.start(parent, task_id="root")
            await answer(run, "allow")
            assert await run.result("root") == "paid"
            assert await run.usage("root") == await run.usage("t")
            assert (await run.usage("root"))["requests"] == 2
            assert await run.spent(root_id="root") == {"tokens": 214, "cost": 0.5}
    calls = db.execute("select task_id, model, input_tokens, cost from noeta.model_calls").fetchall()
    assert calls == [{"task_id": "t", "model": "small", "input_tokens": 100, "cost": Decimal("0.25")}] * 2


async def test_a_streamed_call_counts_too_and_a_model_with_no_price_has_no_cost(dsn, db):
    async def listen(ctx, events):
        async for _ in events:
            pass

    app, durable = App(), DurableAgent(Agent("test", name="shop"))

    @app.workflow
    async def flow(ctx):
        return (await durable.run(ctx, "go", event_stream_handler=listen)).usage.output_tokens

    async with running(app, dsn) as run:
        tokens = await run.result(await run.start(flow))
    calls = db.execute("select model, output_tokens, cost from noeta.model_calls").fetchall()
    assert calls == [{"model": "test", "output_tokens": tokens, "cost": None}]
