"""The app's workflows alone. A worker that serves nothing else does not wait for the disk when it claims.

Only these workers serve `shipment`, of which there are two releases.
"""

import os

from noeta_pg import App, Workflow
from tests.chaos import app as whole
from tests.chaos.app import beat, effect

app = App()
for member in vars(whole).values():
    if isinstance(member, Workflow):
        app.add(member)

#: Each worker declares it as it starts.
app.schedule("declared", beat, cron="* * * * *", options={"start_at": "2999-01-01T00:00:00Z"})


@app.workflow
async def shipment(ctx):
    """Once a task has sent an invoice, the old release does not fit it."""
    invoiced = []
    for n in range(3):
        await ctx.step(f"charge {n}", effect)
        if os.environ["RELEASE"] == "new" and ctx.patched("invoice"):
            await ctx.step(f"invoice {n}", effect)
            invoiced.append(n)
        await ctx.sleep(0.5)
    return invoiced
