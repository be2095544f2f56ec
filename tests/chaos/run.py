"""One run: set up, strike, heal, let the tasks finish."""

import asyncio
import time
from contextlib import AsyncExitStack
from random import Random

from noeta_pg import AsyncClient
from tests.chaos.attendant import attend
from tests.chaos.faults import Faults
from tests.chaos.hosts import Host
from tests.chaos.report import progress
from tests.chaos.stories import Stories, persist
from tests.chaos.wire import Wire

HOSTS = 3
#: Once the faults are over, tasks that have not ended count as stuck if none ends for this long.
PATIENCE_SECONDS = 20


async def run(server, network, folder, faketime, seed, names, faults_wanted, deliveries_wanted):
    """Return the stories, the faults, and the workers' processes, which are dead by then."""
    async with AsyncExitStack() as stack:
        wires = [await Wire(server.dsn, network.address).open() for _ in range(HOSTS + 1)]
        hosts = [Host(n, network.add_host(n), wires[n], folder, faketime) for n in range(1, HOSTS + 1)]
        processes = [process for host in hosts for process in host.processes]
        for close in [wire.close for wire in wires] + [process.kill for process in processes]:
            stack.callback(close)

        client = await stack.enter_async_context(AsyncClient(wires[0].dsn))
        stories = Stories(seed, client, wires[0].dsn, folder)
        faults = Faults(Random(seed), names, server, network, hosts, wires[0])
        group = await stack.enter_async_context(asyncio.TaskGroup())

        def background(work):
            stack.callback((task := group.create_task(work)).cancel)
            return task

        for process in processes:
            background(process.supervise())
        async with asyncio.timeout(60):
            while not all(process.serves for process in processes):
                await asyncio.sleep(0.1)

        background(attend(client, Random(seed)))
        background(_show_progress(faults, stories))
        telling = background(stories.run())
        delivering = background(_while_tasks_end(client, lambda: stories.deliveries >= deliveries_wanted))
        if faults_wanted:
            await faults.strike_until(lambda: delivering.done() and faults.struck.total() >= faults_wanted)
        await delivering
        stories.winding_down = True
        await _while_tasks_end(client, telling.done)
        return stories, faults, processes


async def _while_tasks_end(client, done):
    last, since = None, time.monotonic()
    while not done() and time.monotonic() < since + PATIENCE_SECONDS:
        await asyncio.sleep(0.5)
        live = {task.task_id for task in await persist(client.tasks, status="waiting", limit=None)}
        if live != last:
            last, since = live, time.monotonic()


async def _show_progress(faults, stories):
    since = time.monotonic()
    while True:
        await asyncio.sleep(30)
        progress(since, faults.struck, stories.deliveries)
