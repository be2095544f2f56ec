"""NOETA_EFFORT=50 runs fifty times as many programs."""

import itertools
import json
import os
import subprocess
import sys
from collections import defaultdict

import pytest

from tests.support.running import running
from tests.workflow import programs

EFFORT = int(os.environ.get("NOETA_EFFORT", "1"))


@pytest.mark.timeout(120 * EFFORT)
async def test_a_random_program_replays_exactly_at_every_wait_and_under_other_hash_seeds(app, dsn):
    plays, logs, results = defaultdict(list), [], []

    @app.workflow
    async def flow(ctx, input):
        return await programs.program(ctx, input, plays[ctx.task_id])

    async with running(app, dsn) as run:
        for seed in range(8 * EFFORT):
            for stay in (True, False):
                task_id = f"{seed} {stay}"
                await run.start(flow, {"seed": seed, "stay": stay}, task_id)
                signals = [{"type": "External", "name": "ab"[n % 2], "data": n} for n in range(40)]
                await run.deliver_many([{"task_id": task_id, "item": item, "missing_ok": True} for item in signals])
                results.append(await run.result(task_id))
                logs.append([[event.type, event.data] for event in await run.events(task_id, limit=10_000)])
                for earlier, later in itertools.pairwise(plays[task_id]):
                    assert earlier.trace == later.trace[: len(earlier.trace)], task_id
            assert len(plays[f"{seed} True"]) == 1
            assert results[-1]["numbers"] == results[-2]["numbers"], seed
            assert len(plays[f"{seed} False"]) > 2

    for events, result in zip(logs, results, strict=True):
        for length in [length for length, (type, _) in enumerate(events) if type == "Waiting"]:
            trace = await programs.replayed(events[:length])
            assert trace == result["trace"][: len(trace)]

    for hash_seed in ("1", "2"):
        command, env = [sys.executable, "-m", programs.__name__], os.environ | {"PYTHONHASHSEED": hash_seed}
        done = subprocess.run(command, input=json.dumps(logs), env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        assert json.loads(done.stdout) == [result["trace"] for result in results]
