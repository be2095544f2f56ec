"""Absurd. Its schema comes from absurdctl, its makers' command-line package."""

import asyncio

import psycopg
from absurd_sdk import Absurd, AsyncAbsurd
from absurdctl import BUNDLED_SCHEMA_SQL

from bench.peers.marks import FIRST, hang, mark, nothing
from bench.peers.settings import CANCEL_CHECK, FEW_STEPS, LONE_STEPS, STEPS


async def noop(number, ctx):
    return mark(number)


async def sleeper(number, ctx):
    return mark(await ctx.await_event(f"go-{number}"))


async def stepper(number, ctx):
    mark(FIRST)
    for step in range(FEW_STEPS):
        await ctx.step(f"step-{step}", nothing)
    return mark(number)


async def soloist(number, ctx):
    mark(2 * number)
    for step in range(LONE_STEPS):
        await ctx.step(f"step-{step}", nothing)
    return mark(2 * number + 1)


async def hanger(number, ctx):
    async def watched():
        work = asyncio.create_task(hang(number))
        try:
            while True:
                await asyncio.sleep(CANCEL_CHECK)
                await ctx.heartbeat()  # It raises once the task is cancelled.
        finally:
            work.cancel()

    await ctx.step("hang", watched)


async def veteran(signals, ctx):
    for step in range(STEPS):
        await ctx.step(f"step-{step}", nothing)
    for number in range(signals):
        mark(await ctx.await_event(f"go-{number}"))
    return signals


def serve(url, options):
    async def work():
        client = AsyncAbsurd(url)
        for workflow in (noop, sleeper, stepper, soloist, hanger, veteran):
            client.register_task(workflow.__name__)(workflow)
        await client.start_worker(concurrency=options["concurrency"], poll_interval=options["poll_interval"])

    async def main():
        await asyncio.gather(*(work() for _ in range(options["clients"])))

    asyncio.run(main())


class Sender:
    WAITING = "select count(*) from absurd.t_default where state = 'sleeping'"
    COMPLETED = "select count(*) from absurd.t_default where state = 'completed'"
    CANCELLED = "select count(*) from absurd.t_default where state = 'cancelled'"

    async def open(self, url, options):
        self.connection = psycopg.connect(url, autocommit=True)
        self.connection.execute(BUNDLED_SCHEMA_SQL)
        self.client = Absurd(self.connection)
        self.client.create_queue()
        self.url, self.idle = url, []

    async def start(self, workflow, numbers):
        with self.connection.transaction():
            return [self.client.spawn(workflow, number, queue="default")["task_id"] for number in numbers]

    async def signal(self, task, number):
        client = self.idle.pop() if self.idle else AsyncAbsurd(self.url)  # A client has one connection.
        await client.emit_event(f"go-{number}", number)
        self.idle.append(client)

    async def cancel(self, task):
        self.client.cancel_task(task)

    def results(self, db):
        rows = db.execute("select completed_payload from absurd.t_default where state = 'completed'")
        return [result for (result,) in rows]
