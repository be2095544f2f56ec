"""noeta_pg.testing, as a user's tests see it."""

import asyncio
import os
import subprocess
import sys
import threading
from datetime import timedelta

import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from noeta_pg import App, Client, Event, Handler, InvalidArgument, NoetaError, TaskFailed, WaitTimeout
from noeta_pg.testing import Sandbox, _sandbox
from tests.support import connect

DAY = timedelta(days=1)
app = App()


@app.workflow
async def approval(ctx, _):
    try:
        return await ctx.approve("May I?", timeout=3 * DAY)
    except WaitTimeout:
        return "too late"


@app.workflow
async def naps(ctx, count):
    for _ in range(count):
        await ctx.sleep(DAY)
    return count


@app.workflow
async def parent(ctx, queue):
    return await ctx.join([await ctx.spawn(naps, count, queue=queue) for count in (1, 2)])


@app.workflow
async def broken(ctx, _):
    await ctx.step("divide", lambda: 1 / 0, retries=2, backoff=60)


@app.workflow
async def slow(ctx, seconds):
    await ctx.step("work", asyncio.sleep, seconds)


class Keeper(Handler):
    """Keeps its claim, and logs the time at each of three wakes, which come a day apart or with a signal."""

    kind = "keeper"

    def initial(self):
        return []

    def fold(self, times, event):
        return [*times, event.data["at"]] if event.type == "Woke" else times

    async def step(self, times, claim):
        claim.keep()
        woke = Event("Woke", {"at": claim.now().isoformat()})
        if len(times) == 3:
            await claim.append(woke, end={"outcome": "completed", "result": claim.kept_lost})
        else:
            await claim.append(woke, wait={"on": "timer", "until": (claim.now() + DAY).isoformat()}, keep=True)


class Quiet(Handler):
    """Logs nothing until it ends."""

    kind = "quiet"

    def initial(self):
        return None

    def fold(self, state, event):
        return state

    async def step(self, state, claim):
        await asyncio.sleep(1)
        await claim.append(end={"outcome": "completed"})


app.add(Keeper())
app.add(Quiet())


@pytest.fixture(autouse=True)
def _on_our_server(postgres, monkeypatch):
    monkeypatch.setenv("NOETA_TEST_DSN", postgres.dsn)


def test_a_timeout_passes_at_its_moment_and_not_before(noeta):
    sandbox = noeta(app)
    answered, ignored = sandbox.start(approval), sandbox.start(approval)
    sandbox.advance(3 * DAY - timedelta(seconds=1))
    [request] = sandbox.requests(answered)
    sandbox.answer(answered, request.request_id, "allow")
    assert sandbox.result(answered) is True
    with pytest.raises(WaitTimeout, match=r"waits for .*approval.* advance by 0:00:01$"):
        sandbox.result(ignored)
    sandbox.advance(1)
    assert sandbox.task(ignored).result == "too late"


def test_one_advance_runs_a_chain_of_timers_each_at_its_own_time(noeta):
    sandbox = noeta(app)
    began = sandbox.now()
    chain, longer, tree = sandbox.start(naps, 5), sandbox.start(naps, 6), sandbox.start(parent)
    later = sandbox.start(naps, 1, options={"start_at": began + 3 * DAY})
    sandbox.advance(5 * DAY)
    assert sandbox.now() == began + 5 * DAY
    assert [sandbox.task(each).result for each in (chain, longer, tree, later)] == [5, None, [1, 2], 1]
    wakes = [event.at - began for event in sandbox.events(chain) if event.type == "TaskWoken"]
    assert [(wake.days, wake.seconds) for wake in wakes] == [(day, 0) for day in range(1, 6)]
    assert [task.task_id for task in sandbox.tasks(kind=naps) if not task.parent_id] == [later, longer, chain]


def test_a_kept_claim_outlasts_an_advance_and_sees_the_new_time(noeta):
    sandbox = noeta(app)
    began, task_id = sandbox.now(), sandbox.start("keeper")
    sandbox.advance(1.5 * DAY)
    sandbox.signal(task_id, "poke")
    sandbox.advance(365 * DAY)
    events = sandbox.events(task_id)
    assert [event.data["at"] for event in events if event.type == "Woke"] == [
        (began + days * DAY).isoformat() for days in (0, 1, 1.5, 2.5)
    ]
    assert len({event.epoch for event in events[1:]}) == 1
    assert sandbox.result(task_id) is False


def test_retries_wait_for_the_clock_and_a_failure_is_raised(noeta):
    sandbox = noeta(app)
    task_id = sandbox.start(broken)
    sandbox.advance(179)
    assert sandbox.task(task_id).status == "waiting"
    sandbox.advance(1)
    with pytest.raises(TaskFailed, match="division by zero"):
        sandbox.result(task_id)


async def test_settle_waits_for_a_running_step_even_in_an_async_test(noeta):
    sandbox = noeta(app)
    task_id = sandbox.start(slow, 0.1)
    sandbox.settle()
    assert sandbox.task(task_id).outcome == "completed"
    sandbox.start(slow, 3600, "stuck")
    with pytest.raises(WaitTimeout, match="slow task stuck is"):
        sandbox.settle(timeout=0.1)


def test_settle_does_not_take_a_task_that_has_just_filled_its_key_for_one_that_is_held_back(noeta, monkeypatch):
    # The claim falls between reading that the task is ready, and asking whether its key has room.
    paused = _sandbox._BUSY.replace("or noeta.next_due", "or pg_sleep(0.4) is null or noeta.next_due")
    assert paused != _sandbox._BUSY
    monkeypatch.setattr(_sandbox, "_BUSY", paused)
    sandbox = noeta(app)
    with connect(sandbox.dsn, autocommit=False) as blocker:
        blocker.execute("lock table noeta._stripe")
        task_id = sandbox.start("quiet", options={"concurrency": {"key": "k", "limit": 1}})
        release = threading.Timer(0.15, blocker.commit)
        release.start()
        sandbox.settle()
        release.join()
    assert sandbox.task(task_id).outcome == "completed"


def test_a_task_that_no_worker_would_take_is_named_at_once(noeta):
    sandbox = noeta(app, queue=["default", "mail"])
    task_id = sandbox.start(parent, "mail")
    sandbox.advance(2 * DAY)
    assert sandbox.result(task_id) == [1, 2]
    sandbox.start(naps, 0, queue="post")
    with pytest.raises(NoetaError, match="queue 'post'"):
        sandbox.settle()

    sandbox = noeta(app)
    sandbox.start("nasp")
    with pytest.raises(NoetaError, match="kind 'nasp'"):
        sandbox.settle()


def test_the_clock_refuses_what_it_cannot_do(noeta):
    sandbox = noeta(app)
    began = sandbox.now()
    for by in (-1, -DAY, "3 days", None, float("nan"), 1e30, 100 * 365 * DAY):
        with pytest.raises(InvalidArgument, match="advance"):
            sandbox.advance(by)
    assert sandbox.now() == began


def test_the_code_under_test_finds_the_sandbox_by_itself(noeta):
    sandbox = noeta(app)
    with Client() as client:
        assert sandbox.result(client.start(naps, 0)) == 0


def test_on_a_users_server_it_makes_and_drops_its_own_database(postgres, empty_dsn):
    theirs = make_conninfo(empty_dsn, user="tester")
    with connect(postgres.dsn) as admin:
        admin.execute("create role tester login")
        with pytest.raises(NoetaError, match="CREATEDB"):
            Sandbox(app, server=theirs)
        admin.execute("alter role tester createdb")
        owned = "select datname from pg_database where datdba = 'tester'::regrole"
        with pytest.raises(InvalidArgument, match="no workflows"):
            Sandbox(App(), server=theirs)
        with Sandbox(app, server=theirs) as sandbox:
            assert sandbox.result(sandbox.start(naps, 0)) == 0
            assert admin.execute(owned).fetchall() == [{"datname": conninfo_to_dict(sandbox.dsn)["dbname"]}]
        assert admin.execute(owned).fetchall() == []
    with connect(empty_dsn) as conn:
        assert conn.execute("select to_regnamespace('noeta') as found").fetchone() == {"found": None}
    with pytest.raises(NoetaError, match="closed"):
        sandbox.settle()


USERS_TESTS = """
import sys

def test_start_up_is_light():
    assert "psycopg" not in sys.modules

def test_a_week(noeta):
    from noeta_pg import App
    app = App()

    @app.workflow
    async def week(ctx, _):
        await ctx.sleep(7 * 86400)
        return "rested"

    sandbox = noeta(app)
    task_id = sandbox.start(week)
    sandbox.advance(7 * 86400)
    assert sandbox.result(task_id) == "rested"
"""


def test_a_users_pytest_needs_no_set_up_and_leaves_nothing_behind(tmp_path, monkeypatch):
    (tmp_path / "test_mine.py").write_text(USERS_TESTS)
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.delenv("NOETA_TEST_DSN")
    env = {
        **os.environ,
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",  # -p finds ours by its entry point, and there is no other.
        "NOETA_DSN": f"host={tmp_path} dbname=production",
        "TMPDIR": str(scratch),
    }
    command = [sys.executable, "-m", "pytest", "-p", "noeta_pg", "-W", "error"]
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert "2 passed" in done.stdout, done.stdout + done.stderr
    assert (done.stderr, list(scratch.iterdir())) == ("", [])


def test_a_test_server_that_refuses_is_reported_without_its_password(tmp_path):
    (tmp_path / "test_mine.py").write_text(USERS_TESTS)
    env = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "NOETA_TEST_DSN": f"password=hunter2 host={tmp_path}"}
    command = [sys.executable, "-m", "pytest", "-p", "noeta_pg"]
    shown = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True).stdout
    assert "NOETA_TEST_DSN must name a running Postgres" in shown
    assert "hunter2" not in shown
