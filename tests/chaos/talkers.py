"""The whole app, with one agent in each runtime, and built-in ones that have a budget and parallel tools.

Their model writes down all that it is sent. A message reads "<TALE NUMBER WORD>", and the word says how to reply.
"""

import asyncio
import hashlib
import re
import uuid

from noeta_pg.agent import Agent, tool
from noeta_pg.agent.plugins import Budget, RateLimit
from noeta_pg.turns import price
from tests.chaos import ledger
from tests.chaos.app import app
from tests.chaos.tales.conversations import ALLOWANCE, LOADS, RUNTIMES, SPACING, TOKENS
from tests.frameworks import rig
from tests.frameworks.function_model import Scripted

MESSAGE = re.compile(r"<\S+ \d+ \w+>")


class Model(rig.Model):
    def __init__(self):
        super().__init__(self._answer)

    def _answer(self, seen):
        self.saw.clear()
        said = [text for part in seen if part.role == "user" for text in MESSAGE.findall(part.text)]
        files = [hashlib.sha256(data).hexdigest() for part in seen for _, data in part.files]
        tale, number, word = said[-1].strip("<>").split()
        ledger.note(tale, "model", said=said, files=files, take=(take := uuid.uuid4().hex))
        is_new = seen[-1].role == "user" and said[-1] in seen[-1].text
        if word == "slow":
            return ["Let me think", asyncio.Event()]
        if word == "refund" and is_new:
            return rig.Call("refund", {"tale": tale, "amount": 100 * int(number)})
        if word == "carry" and is_new:
            return [rig.Call("carry", {"load": n}) for n in range(LOADS)]
        return ["Take ", take]


async def refund(tale: str, amount: int, deps):
    await asyncio.sleep(0.05)
    ledger.note(tale, "refund", amount=amount, tenant=deps["tenant"])
    await asyncio.sleep(0.05)
    return "refunded"


@tool(parallel=True)
async def carry(load: int, ctx):
    await asyncio.sleep(0.1 * load)
    ledger.record(ctx.task_id, f"load {load}", ctx.epoch)
    await asyncio.sleep(0.05)
    return f"carried {load}"


price(Model.name, input_tokens=1)  # The first call loads the prices, which each new worker would else do again.
assert Model.usage.input_tokens + Model.usage.output_tokens == TOKENS
for runtime in RUNTIMES:
    spec = rig.Spec(runtime, Model(), [rig.Tool(refund, approval=True)], deps=lambda ctx: {"tenant": ctx.tenant})
    app.add(rig.load(runtime).build(spec))

limits = [Budget(tokens=ALLOWANCE * TOKENS, scope="tenant"), RateLimit(requests=1, per=SPACING, key=lambda c: c.tenant)]
app.add(Agent("miser", model=Scripted(Model()), plugins=limits))
app.add(Agent("porter", model=Scripted(Model()), tools=[carry]))
