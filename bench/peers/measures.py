"""What is measured. Every system goes through this same code, and start-up is never on the clock."""

import asyncio
import random
import statistics
import time

import psycopg

from bench.peers.marks import FIRST, marks
from bench.peers.settings import BULK, FEW_STEPS, LONE_STEPS

WARM_UP = 24  # Wakes before the clock starts, to open connections and plan queries.
LONE_TASKS = 40


async def backlog(trial):
    """From the first task's code to the last result's commit."""
    await trial.begin("noop", range(trial.tasks))
    end = await trial.finished(trial.tasks)
    trial.verify(range(trial.tasks))
    return {"backlog": trial.tasks / (end - min(marks[: trial.tasks]))}


async def steps(trial):
    """As `backlog`, for workflows of a few steps."""
    await trial.begin("stepper", range(trial.tasks))
    end = await trial.finished(trial.tasks)
    trial.verify(range(trial.tasks))
    return {"steps": trial.tasks * FEW_STEPS / (end - marks[FIRST])}


async def step(trial):
    """From a workflow's first line to its last, divided by its steps. Nothing else runs."""
    return {"step": await _step_ms(trial, "soloist")}


async def effect(trial):
    return {"effect": await _step_ms(trial, "payer")}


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


async def snapshot(trial):
    """Tasks pass under an old snapshot, in ten backlogs. Then it ends, and a vacuum clears what it had kept.

    So both sets of figures are from tables that hold about the same live rows.
    """
    size, done = max(trial.tasks // 10, 1), 0

    async def drain():
        nonlocal done
        numbers = range(done, done := done + size)
        with trial.worker_paused():  # Or else the sender's rate would be measured.
            await trial.begin("noop", numbers)
        await trial.marked(numbers)
        end = await trial.counted(trial.sender.COMPLETED, done)
        return size / (end - min(marks[numbers.start : done]))

    async def lone_ms():
        """From just before the call that starts a task to its code."""
        nonlocal done
        pauses, delays = random.Random(0), []
        for number in range(done, done := done + LONE_TASKS):
            await asyncio.sleep(pauses.uniform(0.02, 0.03))
            sent = time.monotonic()
            await trial.sender.start("noop", range(number, number + 1))
            await trial.marked([number])
            delays.append(marks[number] - sent)
        await trial.counted(trial.sender.COMPLETED, done)
        return statistics.median(delays) * 1000

    with psycopg.connect(trial.url, autocommit=True) as old:
        old.execute("begin isolation level repeatable read; select 1")
        held_rate = statistics.median([await drain() for _ in range(10)][-3:])
        held_lone = await lone_ms()
    trial.db.execute("vacuum analyze")
    lone = await lone_ms()
    rate = statistics.median([await drain() for _ in range(3)])
    trial.verify(range(done))
    rates = {"free_rate": rate, "held_rate": held_rate, "rate_kept": 100 * held_rate / rate}
    return rates | {"free_lone": lone, "held_lone": held_lone, "lone_growth": held_lone / lone}


async def _step_ms(trial, workflow):
    """The first workflow only warms the worker up."""
    for number in range(trial.tasks + 1):
        await trial.begin(workflow, range(number, number + 1))
        await trial.marked([2 * number + 1])
        await trial.counted(trial.sender.COMPLETED, number + 1)
    trial.verify(range(1, 2 * trial.tasks + 2, 2))
    spans = [marks[2 * number + 1] - marks[2 * number] for number in range(1, trial.tasks + 1)]
    return statistics.median(spans) * 1000 / LONE_STEPS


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


MEASURES = {
    measure.__name__: measure
    for measure in (backlog, steps, step, effect, wakes, bulk, latency, cancel, replay, snapshot)
}
