"""DBOS Transact. Its async client only hands each call to a thread, so signals use the sync one."""

import asyncio

from dbos import DBOS, DBOSClient, SendMessage, run_dbos_database_migrations

from bench.peers.marks import FIRST, hang, mark, nothing
from bench.peers.settings import FEW_STEPS, LONE_STEPS, STEPS

PATIENCE = 3600  # recv always has a timeout.

hang_step = DBOS.step(preemptible=True)(hang)
nothing_step = DBOS.step()(nothing)


@DBOS.workflow(name="noop")
async def noop(number):
    return mark(number)


@DBOS.workflow(name="sleeper")
async def sleeper(number):
    return mark(await DBOS.recv_async("go", PATIENCE))


@DBOS.workflow(name="stepper")
async def stepper(number):
    mark(FIRST)
    for _ in range(FEW_STEPS):
        await nothing_step()
    return mark(number)


@DBOS.workflow(name="soloist")
async def soloist(number):
    mark(2 * number)
    for _ in range(LONE_STEPS):
        await nothing_step()
    return mark(2 * number + 1)


@DBOS.workflow(name="hanger")
async def hanger(number):
    await hang_step(number)


@DBOS.workflow(name="veteran")
async def veteran(signals):
    for _ in range(STEPS):
        await nothing_step()
    for _ in range(signals):
        mark(await DBOS.recv_async("go", PATIENCE))
    return signals


def serve(url, options):
    config = {"name": "bench", "system_database_url": url, "log_level": "ERROR", **options}
    del config["polling_interval_sec"]  # It belongs to the queue.

    async def main():
        DBOS(config=config)
        DBOS.launch()
        await asyncio.Event().wait()

    asyncio.run(main())


class Sender:
    # A recv records its deadline, as a sleep, when it begins to wait.
    WAITING = "select count(*) from dbos.operation_outputs where function_name = 'DBOS.sleep'"
    COMPLETED = "select count(*) from dbos.workflow_status where status = 'SUCCESS'"
    CANCELLED = "select count(*) from dbos.workflow_status where status = 'CANCELLED'"

    async def open(self, url, options):
        run_dbos_database_migrations(url)
        self.client = DBOSClient(system_database_url=url)
        await self.client.register_queue_async("bench", polling_interval_sec=options["polling_interval_sec"])

    async def start(self, workflow, numbers):
        options = {"workflow_name": workflow, "queue_name": "bench"}
        return [self.client.enqueue(options, number).workflow_id for number in numbers]

    async def signal(self, task, number):
        self.client.send(task, number, "go")

    async def signal_many(self, signals):
        self.client.send_bulk([SendMessage(task, number, "go") for task, number in signals])

    async def cancel(self, task):
        self.client.cancel_workflow(task)

    def results(self, db):
        return [workflow.output for workflow in self.client.list_workflows(status="SUCCESS", load_input=False)]
