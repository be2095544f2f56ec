"""The code of the tasks that dumps/ has from 0.2.0 on. Their logs replay on it, so add to it and change nothing."""

from dataclasses import dataclass
from decimal import Decimal

import agents
import pydantic_ai
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware

from noeta_pg import App, Retry, current_step, openai_agents
from noeta_pg.agent import Agent
from noeta_pg.langgraph import DurableGraph
from noeta_pg.pydantic_ai import DurableAgent
from tests.frameworks import function_model, rig_langgraph, rig_openai_agents
from tests.frameworks.rig import Call, Model
from tests.upgrades.app import DAY

#: True while the tasks are being made, and never after the upgrade.
OUTAGE = False

app = App(typed=True)


@app.workflow
async def gate(ctx):
    return await ctx.signal("go")


@app.workflow
async def owned(ctx):
    began_as = await ctx.step("who", lambda: current_step().task_id)
    ctx.publish(done=1)
    ctx.label(stage="half")
    await ctx.signal("go")
    ctx.publish(over=True)
    return [began_as, ctx.tenant, ctx.context]


@app.workflow
async def scheduled(ctx, text):
    return [text, ctx.tenant]


@app.workflow
async def throttled(ctx):
    await ctx.throttle("daily", rate=1, per=DAY)
    began = ctx.now()
    await ctx.throttle("daily", rate=1, per=DAY)
    return ctx.now() - began > DAY / 2


@app.workflow
async def restarted(ctx, earlier):
    if not earlier:
        await ctx.restart([await ctx.signal("carried")])
    return [*earlier, await ctx.signal("go"), await ctx.signal("carried"), await ctx.message()]


@app.workflow
async def closed(ctx):
    return [await ctx.close_inbox(), await ctx.approve("Done?", name="done")]


@app.workflow
async def patched(ctx):
    return [ctx.patched("new"), await ctx.signal("go")]


@dataclass
class Price:
    amount: Decimal


def double(price: Price) -> Price:
    return Price(price.amount * 2)


@app.workflow
async def typed(ctx, price: Price) -> Price:
    doubled = await ctx.step("double", double, price)
    return Price(price.amount + doubled.amount + await ctx.signal("go", type=int))


@app.workflow
async def square(ctx, number):
    if number in (1, 2):
        await ctx.sleep(DAY)
    return number**2


@app.workflow
async def mapped(ctx):
    return await ctx.map(square, range(5), window=2)


def ship():
    key = str(current_step().idempotency_key)
    if OUTAGE:
        raise ConnectionError(key)
    return key


@app.workflow
async def order(ctx, attempts):
    charged = await ctx.step("charge", lambda: "before" if OUTAGE else "again")
    return [charged, await ctx.options(retry=Retry(attempts=attempts, first=DAY)).step("ship", ship)]


def refund() -> str:
    """Give the money back."""
    return "refunded"


def recite(seen):
    """Reply with all that the model was sent, so that a reply shows what the conversation has kept."""
    if seen[-1].text == "Refund it.":
        return Call("refund")
    if len(seen) == 1:
        return "Hi."
    texts = [part.text.partition("\n")[0] for part in seen]  # The rest labels files, in words that may change.
    return " ".join(texts + [data.decode() for part in seen for _, data in part.files])


model = Model(recite)
graph = create_agent(
    rig_langgraph.ChatModel(model=model), [refund], middleware=[HumanInTheLoopMiddleware({"refund": True})]
)
of_openai = agents.Agent(
    "openai-agents", model=rig_openai_agents.Scripted(model), tools=[agents.function_tool(refund, needs_approval=True)]
)
of_pydantic = pydantic_ai.Agent(
    function_model.Scripted(model), name="pydantic-ai", tools=[pydantic_ai.Tool(refund, requires_approval=True)]
)
app.add(Agent("rewound", model=function_model.Scripted(model)))
app.add(DurableGraph(graph, kind="langgraph", chat=True))
app.add(openai_agents.DurableAgent(of_openai, chat=True))
app.add(DurableAgent(of_pydantic, chat=True))
