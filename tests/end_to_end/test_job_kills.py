"""Background jobs on a real worker that is killed, frozen or shut down. Its successor runs in the test's own loop."""

import os
import re
import signal
import sys
from urllib.request import ProxyHandler, build_opener

import pytest

from tests.end_to_end import shell_agent
from tests.support import until_async
from tests.support.clock import ShiftedClock
from tests.support.jobs import Family
from tests.support.processes import Workers
from tests.support.running import Running, running

LOST = "was lost with its worker"


@pytest.fixture
async def workers(dsn, tmp_path, monkeypatch):
    (temporary := tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    with Workers(shell_agent.__file__, dsn, tmp_path, poll=0.1) as workers:
        yield workers
        await until_async(lambda: not list(temporary.iterdir()))


@pytest.fixture
async def client(dsn):
    async with Running(dsn) as client:
        yield client


async def start(client, task_id, job):
    """Return the task, once its job runs and it is idle."""
    await client.start("developer", job.command, task_id)
    await until_async(lambda: job.pids, timeout=60)
    await client.logged(task_id, "TurnEnded")
    task = await client.task_once(task_id, lambda task: task.status == "waiting")
    assert task.holder
    assert job.alive == job.pids
    return task


async def heard(client, task_id, turns):
    """What the model has repeated since its first turn, once no worker holds the task."""
    await client.logged(task_id, "TurnEnded", turns)
    await client.waiting(task_id)
    return [entry.text for entry in await client.transcript(task_id) if entry.role == "assistant" and entry.text][1:]


async def test_an_idle_agent_is_told_when_its_server_exits_and_once_that_it_is_lost(workers, client, dsn, db, tmp_path):
    clock, worker, log = ShiftedClock(db), workers.start(lease=60, concurrency=1), tmp_path / "server.log"
    serve = f"exec {sys.executable} -u -m http.server 0 --bind 127.0.0.1 > {log}"
    server, doomed = Family(tmp_path, "server", then=serve), Family(tmp_path, "doomed")
    log.touch()
    await start(client, "exits", server)
    await start(client, "lost", doomed)

    address = await until_async(lambda: re.search(r"http://127.0.0.1:\d+/", log.read_text()))
    with build_opener(ProxyHandler({})).open(address[0]) as page:
        assert b"server.log" in page.read()
    os.kill(server.pids[1], signal.SIGTERM)
    [ended] = await heard(client, "exits", turns=2)
    assert "was killed by signal 15" in ended
    assert '"GET / HTTP/1.1" 200' in ended
    await server.gone()

    worker.sigkill()
    await doomed.gone()  # Long before the lease is over.
    clock.jump(seconds=61)
    async with running(shell_agent.app, dsn):
        await heard(client, "lost", turns=2)
        for task_id in ("lost", "exits"):
            await client.say(task_id, "and now?")
        lost, after = await heard(client, "lost", turns=3)
        assert (lost.count(LOST), after) == (1, "and now?")
        assert await heard(client, "exits", turns=3) == [ended, "and now?"]


async def test_a_frozen_workers_job_dies_within_the_lease_and_the_thaw_writes_nothing(
    workers, client, dsn, db, tmp_path
):
    worker, pulse = workers.start(lease=3), tmp_path / "pulse"
    job = Family(tmp_path, then=f"trap '' TERM; while :; do echo > {pulse}; sleep 0.01; done")
    await start(client, "t", job)
    worker.send_signal(signal.SIGSTOP)
    await job.gone()
    lease_until = db.execute("select lease_until from noeta.tasks").fetchone()["lease_until"]
    assert pulse.stat().st_mtime < lease_until.timestamp()

    async with running(shell_agent.app, dsn, poll=0.1):
        [lost] = await heard(client, "t", turns=2)
    assert LOST in lost
    before = await client.task("t"), await client.types("t")
    worker.send_signal(signal.SIGCONT)
    await until_async(lambda: "claim_lost" in worker.output)
    worker.terminate()
    assert worker.wait(20) == 0
    assert (await client.task("t"), await client.types("t")) == before
    assert "Traceback" not in worker.output


async def test_a_shutdown_ends_jobs_and_the_task_learns_of_it_at_its_next_wake(workers, client, dsn, tmp_path):
    worker, job = workers.start(lease=60, grace=60), Family(tmp_path)
    await start(client, "t", job)
    logged = await client.types("t")
    worker.terminate()
    assert worker.wait(20) == 0
    await job.gone()

    async with running(shell_agent.app, dsn):
        await client.start("developer", "true", "later")  # Tasks are claimed in order, so "t" has had its chance.
        await client.logged("later", "TurnEnded")
        await client.waiting("t")
        assert await client.types("t") == logged
        await client.say("t", "is it up?")
        [reply] = await heard(client, "t", turns=2)
    assert reply.startswith("is it up?")
    assert reply.count(LOST) == 1
