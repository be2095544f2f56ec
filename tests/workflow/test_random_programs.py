"""NOETA_EFFORT=50 runs fifty times as many programs."""

import itertools
import json
import os
import random
import subprocess
import sys
from collections import defaultdict

import psycopg
import pytest

from tests.support.running import running
from tests.workflow import programs
from tests.workflow.test_going_back import failed, retry

EFFORT = int(os.environ.get("NOETA_EFFORT", "1"))


async def start(run, task_id, seed, stay=False):
    await run.start("flow", {"seed": seed, "stay": stay}, task_id)
    signals = [{"type": "External", "name": "ab"[n % 2], "data": n} for n in range(40)]
    await run.deliver_many([{"task_id": task_id, "item": item, "missing_ok": True} for item in signals])


@pytest.mark.timeout(120 * EFFORT)
async def test_a_random_program_replays_exactly_at_every_wait_and_under_other_hash_seeds(app, dsn):
    plays, logs, results = defaultdict(list), [], []

    app.workflow(programs.echo)

    @app.workflow
    async def flow(ctx, input):
        return await programs.program(ctx, input, plays[ctx.task_id])

    async with running(app, dsn) as run:
        for seed in range(8 * EFFORT):
            for stay in (True, False):
                task_id = f"{seed} {stay}"
                await start(run, task_id, seed, stay)
                results.append(await run.result(task_id))
                logs.append([task_id, [[event.type, event.data] for event in await run.events(task_id, limit=10_000)]])
                ran = [f"{name} {result}" for name, result, _ in results[-1]["trace"] if name not in ("heard", "drawn")]
                assert [row.text for row in await run.transcript(task_id) if row.role == "assistant"] == ran, task_id
                for earlier, later in itertools.pairwise(plays[task_id]):
                    assert earlier.trace == later.trace[: len(earlier.trace)], task_id
            assert len(plays[f"{seed} True"]) == 1
            assert results[-1]["numbers"] == results[-2]["numbers"], seed
            assert len(plays[f"{seed} False"]) > 2

    for (task_id, events), result in zip(logs, results, strict=True):
        for length in [length for length, (type, _) in enumerate(events) if type == "Waiting"]:
            trace = await programs.replayed(task_id, events[:length])
            assert trace == result["trace"][: len(trace)]

    for hash_seed in ("1", "2"):
        command, env = [sys.executable, "-m", programs.__name__], os.environ | {"PYTHONHASHSEED": hash_seed}
        done = subprocess.run(command, input=json.dumps(logs), env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        assert json.loads(done.stdout) == [result["trace"] for result in results]


@pytest.mark.timeout(120 * EFFORT)
@pytest.mark.parametrize("seed", range(6 * EFFORT))
async def test_a_random_program_that_fails_and_is_retried_does_what_it_would_have_done(app, dsn, checked, seed):
    app.workflow(programs.echo)
    app.workflow(kind="flow")(programs.program)
    whole, broken = f"whole {seed}", f"broken {seed}"

    async with running(app, dsn) as run:
        await start(run, whole, seed)
        expected = await run.result(whole)
        if not (steps := sum(number < 1000 for number, _ in programs.calls[whole])):
            return
        programs.outages[broken] = random.Random(seed).randrange(steps)
        await start(run, broken, seed)
        await failed(run, broken)
        events = await run.events(broken, limit=10_000)
        outage = next(event.data for event in events if "Outage" in event.data.get("error", {}).get("type", ""))
        try:
            await retry(checked, None, broken)
            was_named = False
        except psycopg.errors.InvalidParameterValue:
            was_named = await retry(checked, str(outage["op"]), broken)
        assert (await run.result(broken))["numbers"] == expected["numbers"]
        later = (await run.events(broken, limit=10_000))[len(events) :]

    retried = next(event.data for event in later if event.type == "TaskRetried")
    finished = {event.data["op"] for event in events if event.type == "StepFinished" and "result" in event.data}
    repeated = finished & {event.data["op"] for event in later if event.type == "StepStarted"}
    assert all(was_named and number >= retried["from_op"] for number in repeated)

    calls = programs.calls[broken]
    keys = {key for _, key in calls}
    assert len(set(calls)) == len(keys)
    assert calls.count([call for call in calls if call[0] < 1000][programs.outages[broken]]) == 2
    assert was_named or len(keys) == len(programs.calls[whole])
