"""One run: set up, strike, heal, let the tasks finish."""

import asyncio
import logging
import time
from contextlib import AsyncExitStack
from dataclasses import dataclass
from random import Random

from tests.chaos.attendant import attend
from tests.chaos.faults import Faults
from tests.chaos.hosts import Host, Nursery, libfaketime
from tests.chaos.report import progress
from tests.chaos.stories import Stories
from tests.chaos.tales import TALES
from tests.chaos.tales.tale import Line
from tests.chaos.wire import Wire

HOSTS = 3


@dataclass
class Plan:
    seed: int
    faults: int
    deliveries: int
    rate: float
    senders: int
    #: The names of those to use.
    sorts: list
    tales: list
    #: Once the faults are over, tasks that have not ended count as stuck if nothing happens for this many seconds.
    patience: int


async def run(plan, server, network, folder):
    """Return the stories, the faults, and the workers' processes, which are dead by then."""
    logging.getLogger("noeta_pg").setLevel(logging.ERROR)  # The clients would warn of every outage.
    async with AsyncExitStack() as stack:
        app = "tests.chaos.talkers" if plan.tales else "tests.chaos.app"
        nursery = Nursery(folder, libfaketime() if "clock" in plan.sorts else None, [app, "tests.chaos.workflows"])
        wires = [await Wire(server.dsn, network.address).open() for _ in range(2 + HOSTS)]
        for close in [*(wire.close for wire in wires), nursery.close]:
            stack.callback(close)
        hosts = [Host(n, network.add_host(n), wire, nursery, folder, app) for n, wire in enumerate(wires[2:], 1)]
        processes = [process for host in hosts for process in host.processes]

        senders, tellers = lines = [Line(wire.dsn) for wire in wires[:2]]
        for line in lines:
            stack.push_async_callback(line.close)
        stories = Stories(plan.seed, senders, tellers, folder)
        faults = Faults(Random(plan.seed), plan.sorts, server, network, hosts, wires[:2])
        group = await stack.enter_async_context(asyncio.TaskGroup())

        def background(work):
            stack.callback((task := group.create_task(work)).cancel)
            return task

        async def while_work_goes_on(done):
            last, since = None, time.monotonic()
            while not done() and time.monotonic() < since + plan.patience:
                await asyncio.sleep(0.25)
                if (now := (stories.finished, stories.deliveries)) != last:
                    last, since = now, time.monotonic()

        for process in processes:
            background(process.supervise())
        async with asyncio.timeout(300):
            while not all(process.serves for process in processes):
                await asyncio.sleep(0.1)

        background(attend(senders.client, Random(plan.seed)))
        background(_show_progress(plan.seed, faults, stories))
        telling = background(stories.run(plan.senders, [TALES[name] for name in plan.tales]))
        delivering = background(while_work_goes_on(lambda: stories.deliveries >= plan.deliveries))
        if plan.faults:
            await faults.strike_until(lambda: delivering.done() and faults.struck.total() >= plan.faults, plan.rate)
        await delivering
        stories.winding_down = True
        if faults.release == "old":  # Tasks that have run the new code wait for it to come back.
            await hosts[0].deploy("new")
        await while_work_goes_on(telling.done)
        return stories, faults, processes


async def _show_progress(seed, faults, stories):
    since, shown = time.monotonic(), set()
    while True:
        await asyncio.sleep(30)
        progress(seed, since, faults.struck, stories, shown)
