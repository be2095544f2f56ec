"""What is measured. Every system goes through this same code, and start-up is never on the clock."""

import asyncio
import random
import statistics
import time

from bench.peers.marks import marks
from bench.peers.settings import BULK

WARM_UP = 24  # Wakes before the clock starts, to open connections and plan queries.


async def backlog(trial):
    """From the first task's code to the last result's commit."""
    await trial.begin("noop", range(trial.tasks))
    end = await trial.finished(trial.tasks)
    trial.verify(range(trial.tasks))
    return {"backlog": trial.tasks / (end - min(marks[: trial.tasks]))}


async def wakes(trial):
    """From the first signal being sent to the last result's commit."""
    return await _rate(trial, _signal_each)


async def bulk(trial):
    return {"bulk": (await _rate(trial, _signal_in_bulk))["wakes"]}


async def latency(trial):
    """From just before the call to the workflow's next line, one signal at a time."""
    pauses, delays = random.Random(0), []
    for task, number in await _sleepers(trial, _signal_each):
        await asyncio.sleep(pauses.uniform(0.008, 0.016))  # The last task ends, and a poller is met at any phase.
        sent = time.monotonic()
        await trial.sender.signal(task, number)
        await trial.marked([number])
        delays.append((marks[number] - sent) * 1000)
    await trial.finished(WARM_UP + trial.tasks)
    trial.verify(range(WARM_UP + trial.tasks))
    cuts = statistics.quantiles(delays, n=100, method="inclusive")
    return {"p50": cuts[49], "p99": cuts[98]}


async def cancel(trial):
    """From just before the call to the step's `finally`. The cancels are spread over a second, to meet any phase."""
    numbers = range(0, 2 * trial.tasks, 2)
    tasks = await trial.begin("hanger", numbers)
    await trial.marked(numbers)
    start, sent = time.monotonic(), []
    for place, task in enumerate(tasks, 1):
        await asyncio.sleep(start + place / trial.tasks - time.monotonic())
        sent.append(time.monotonic())
        await trial.sender.cancel(task)
    await trial.marked([number + 1 for number in numbers])
    await trial.counted(trial.sender.CANCELLED, trial.tasks)
    delays = [marks[number + 1] - at for number, at in zip(numbers, sent, strict=True)]
    if min(delays) < 0:
        raise RuntimeError("A step stopped before it was cancelled.")
    return {"cancel": statistics.median(delays) * 1000}


async def replay(trial):
    """As `latency`, for one workflow with a long log, woken several times."""
    [task] = await trial.begin("veteran", range(trial.tasks, trial.tasks + 1))
    delays = []
    for number in range(trial.tasks):
        await trial.counted(trial.sender.WAITING, 1, pause=0.05)
        await asyncio.sleep(0.05)
        sent = time.monotonic()
        await trial.sender.signal(task, number)
        await trial.marked([number])
        delays.append(marks[number] - sent)
    await trial.counted(trial.sender.COMPLETED, 1)
    trial.verify([trial.tasks])
    return {"replay": statistics.median(delays) * 1000}


async def _rate(trial, send):
    signals = await _sleepers(trial, send)
    cpu, start = trial.cpu(), time.monotonic()
    await send(trial, signals)
    end = await trial.finished(WARM_UP + trial.tasks)
    cpu = trial.cpu() - cpu
    trial.verify(range(WARM_UP + trial.tasks))
    return {"wakes": trial.tasks / (end - start), "cpu": cpu * 1000 / trial.tasks}


async def _sleepers(trial, send):
    """Return waiting tasks, each with its number, under a worker that is warm and idle."""
    numbers = range(WARM_UP + trial.tasks)
    signals = list(zip(await trial.begin("sleeper", numbers), numbers, strict=True))
    await trial.counted(trial.sender.WAITING, len(numbers), pause=0.1)
    trial.db.execute("vacuum analyze")  # As autovacuum would have, for tasks that had waited a while.
    await send(trial, signals[:WARM_UP])
    await trial.finished(WARM_UP)
    return signals[WARM_UP:]


async def _signal_each(trial, signals):
    unsent = iter(signals)

    async def lane():
        for task, number in unsent:
            await trial.sender.signal(task, number)

    await asyncio.gather(*(lane() for _ in range(trial.in_flight)))


async def _signal_in_bulk(trial, signals):
    for first in range(0, len(signals), BULK):
        await trial.sender.signal_many(signals[first : first + BULK])


MEASURES = {measure.__name__: measure for measure in (backlog, wakes, bulk, latency, cancel, replay)}
