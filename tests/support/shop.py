"""A task in each state that the console shows. The tests and the README's picture use it."""

import asyncio
from datetime import timedelta

from noeta_pg import App, Handler
from noeta_pg.agent import Agent, tool
from noeta_pg.agent.plugins import Subagents
from tests.support.scripted import Scripted, call

app = App()


@tool(retry_safe=True)
async def look_up(order: int):
    await asyncio.sleep(0.2)
    return {"order": order, "item": "Kettle", "paid": 79.5, "status": "delivered"}


@tool(approval=lambda input: f"Refund ${input['amount']:.2f} for order {input['order']}?", approval_timeout=259200)
def refund(order: int, amount: float, reason: str):
    return "refunded"


historian = Agent("historian", model=Scripted("This customer has had no refund before."))
script = Scripted(
    ["Sorry to hear that. Let me look at the order.", call("look_up", order=4127)],
    call("Agent", prompt="Has this customer had refunds before?"),
    [
        "| Item | Status | Paid |\n|---|---|--:|\n| Kettle | Delivered | $79.50 |\n\n"
        "It is **under warranty**, so I will ask for a full refund.",
        call("refund", order=4127, amount=79.5, reason="It leaks"),
    ],
    "The refund is on its way.",
)
app.add(Agent("support", model=script, tools=[look_up, refund], plugins=[Subagents([historian])]))


@app.workflow
async def pickup(ctx):
    return await ctx.ask("When should the courier come?", ["Monday", "Wednesday"])


@app.workflow
async def reminder(ctx, days=0):
    await ctx.sleep(timedelta(days=days))


class Payout(Handler):
    """Stops as it would after a crash in the middle of an effect, and then ends with the operator's choice."""

    kind = "payout"

    def initial(self):
        return None

    def fold(self, state, event):
        return event.data["items"][-1].get("resume") if event.type == "InputTaken" else state

    async def step(self, state, claim):
        if state or claim.cancelled:
            await claim.append(end={"outcome": "completed", "result": state} if state else {"outcome": "cancelled"})
        else:
            text = "Interrupted during transfer, which may or may not have taken effect."
            await claim.append(park={"reason": "effect_in_flight", "text": text})


app.add(Payout())
