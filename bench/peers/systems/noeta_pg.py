"""noeta-pg, on its own worker command."""

import os
import sys

from bench.peers.marks import FIRST, hang, mark, nothing
from bench.peers.settings import FEW_STEPS, LONE_STEPS, STEPS
from noeta_pg import App, AsyncClient, schema

app = App()


@app.workflow
async def noop(ctx, number):
    return mark(number)


@app.workflow
async def sleeper(ctx, number):
    return mark(await ctx.signal("go"))


@app.workflow
async def stepper(ctx, number):
    mark(FIRST)
    for step in range(FEW_STEPS):
        await ctx.step(f"step-{step}", nothing, retry_safe=True)
    return mark(number)


@app.workflow
async def soloist(ctx, number):
    mark(2 * number)
    for step in range(LONE_STEPS):
        await ctx.step(f"step-{step}", nothing, retry_safe=True)
    return mark(2 * number + 1)


@app.workflow
async def payer(ctx, number):
    """A soloist whose steps are effects, which no peer has."""
    mark(2 * number)
    for step in range(LONE_STEPS):
        await ctx.step(f"step-{step}", nothing)
    return mark(2 * number + 1)


@app.workflow
async def hanger(ctx, number):
    await ctx.step("hang", hang, number)


@app.workflow
async def veteran(ctx, signals):
    for step in range(STEPS):
        await ctx.step(f"step-{step}", nothing, retry_safe=True)  # Every peer's steps may run again after a crash.
    for _ in range(signals):
        mark(await ctx.signal("go"))
    return signals


def serve(url, options):
    flags = [f"--{name}={value}" for name, value in options.items()]
    os.execv(sys.executable, [sys.executable, "-m", "noeta_pg", "worker", __name__, "--dsn", url, *flags])


class Sender:
    WAITING = "select count(*) from noeta.tasks where status = 'waiting' and holder is null"
    COMPLETED = "select count(*) from noeta.tasks where outcome = 'completed'"
    CANCELLED = "select count(*) from noeta.tasks where outcome = 'cancelled'"

    async def open(self, url, options):
        schema.install(url)
        self.client = AsyncClient(url)

    async def start(self, workflow, numbers):
        return await self.client.start_many({"kind": workflow, "input": number} for number in numbers)

    async def signal(self, task, number):
        await self.client.signal(task, "go", number)

    async def signal_many(self, signals):
        await self.client.deliver_many(
            {"task_id": task, "item": {"type": "External", "name": "go", "data": number}} for task, number in signals
        )

    async def cancel(self, task):
        await self.client.cancel(task)

    def results(self, db):
        return [result for (result,) in db.execute("select result from noeta.tasks where outcome = 'completed'")]
