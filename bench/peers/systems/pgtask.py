"""pgtask, whose worker and client are written in Rust."""

import asyncio

from pgtask import Client, EnqueueRequest, TaskRegistry, Worker

from bench.peers.marks import FIRST, hang, mark, nothing
from bench.peers.settings import FEW_STEPS, LONE_STEPS, STEPS

registry = TaskRegistry()


@registry.task("noop")
async def noop(task, number):
    return mark(number)


@registry.task("sleeper")
async def sleeper(task, number):
    return mark(await task.wait_for_signal("wait", f"go-{number}"))


@registry.task("stepper")
async def stepper(task, number):
    mark(FIRST)
    for step in range(FEW_STEPS):
        await task.step(f"step-{step}", nothing)
    return mark(number)


@registry.task("soloist")
async def soloist(task, number):
    mark(2 * number)
    for step in range(LONE_STEPS):
        await task.step(f"step-{step}", nothing)
    return mark(2 * number + 1)


@registry.task("hanger")
async def hanger(task, number):
    await task.step("hang", lambda: hang(number))


@registry.task("veteran")
async def veteran(task, signals):
    for step in range(STEPS):
        await task.step(f"step-{step}", nothing)
    for number in range(signals):
        mark(await task.wait_for_signal(f"wait-{number}", f"go-{number}"))
    return signals


def serve(url, options):
    asyncio.run(Worker(url, registry, **options).run())


class Sender:
    WAITING = "select count(*) from pgtask.tasks where state = 'waiting'"
    COMPLETED = "select count(*) from pgtask.tasks where state = 'succeeded'"
    CANCELLED = "select count(*) from pgtask.tasks where state = 'cancelled'"

    async def open(self, url, options):
        self.client = await Client.connect(url)
        await self.client.migrate()

    async def start(self, workflow, numbers):
        return await self.client.enqueue_many([EnqueueRequest(workflow, number) for number in numbers])

    async def signal(self, task, number):
        await task.signal(f"go-{number}", number)

    async def cancel(self, task):
        await task.cancel()

    def results(self, db):
        return [result for (result,) in db.execute("select result from pgtask.tasks where state = 'succeeded'")]
