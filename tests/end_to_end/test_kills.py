"""Real worker processes, killed, frozen and asked to stop."""

import signal
from pathlib import Path

import pytest

from noeta_pg import TaskFailed
from tests.support import psql, until
from tests.support.processes import Workers

# Only a worker that is to die or freeze has a short lease, so that a busy machine cannot cost the others theirs.
SHORT = 2


@pytest.fixture
def workers(dsn, tmp_path):
    with Workers(Path(__file__).with_name("killable.py"), dsn, tmp_path, lease=60, poll=0.1) as workers:
        yield workers


@pytest.fixture
def marks(tmp_path):
    """The pids of the processes that have reached a place in killable.py, in order."""

    def marks(name):
        path = tmp_path / f"{name}.marks"
        return [int(pid) for pid in path.read_text().split()] if path.exists() else []

    return marks


@pytest.fixture
def go(tmp_path):
    """Let the held steps return: one worker's, or everybody's."""
    return lambda worker=None: (tmp_path / (f"go-{worker.pid}" if worker else "go")).touch()


@pytest.fixture
def ledger(db):
    db.execute("create table ledger (name text, pid int)")
    return lambda: [row["pid"] for row in db.execute("select pid from ledger")]


def result(client, task_id):
    return client.result(task_id, timeout=20)


def seals(client, task_id):
    events = client.events(task_id)
    return [(event.data["action"], event.data["reason"]) for event in events if event.type == "StepAttemptAbandoned"]


def test_a_task_waits_unheld_is_answered_from_psql_and_finishes_on_another_worker(workers, postgres, dsn, marks):
    def sql(query):
        return psql(postgres, dsn, "--no-align", "--tuples-only", "--command", query).strip()

    first = workers.start(poll=60)
    sql("select noeta.start('approved', task_id => 't')")
    until(lambda: sql("select count(*) from noeta.requests") == "1")
    assert sql("select status, holder is null, lease_until is null from noeta.tasks") == "waiting|t|t"
    first.sigkill()

    sql("select noeta.answer(task_id, request_id, 'allow') from noeta.requests")
    assert sql("select status from noeta.tasks") == "ready"
    second = workers.start(poll=60)
    until(lambda: sql("select status from noeta.tasks") == "ended")

    assert sql("select outcome, result from noeta.tasks") == f"completed|[{first.pid}, true, {second.pid}]"
    assert (marks("before"), marks("after")) == ([first.pid], [second.pid])
    assert sql("select count(*) from noeta.events where type = 'StepAttemptAbandoned'") == "0"


def test_a_retry_safe_step_runs_again_after_a_kill_and_finished_steps_do_not(workers, client, marks, go):
    first = workers.start(lease=SHORT)
    client.start("safe", "read", "t")
    until(lambda: marks("read"))
    first.sigkill()
    go()
    second = workers.start()

    assert result(client, "t") == [first.pid, second.pid]
    assert (marks("before-read"), marks("read")) == ([first.pid], [first.pid, second.pid])
    assert seals(client, "t") == [("redrive", "claim_lost")]


def test_a_kill_during_an_effect_parks_the_task_until_an_operator_chooses(workers, client, marks, go):
    choices = ["retry", "result", "cancel"]
    first = workers.start(lease=SHORT)
    for choice in choices:
        client.start("effect", choice, choice)
    until(lambda: all(map(marks, choices)))
    first.sigkill()
    go()
    second = workers.start()

    for choice in choices:
        assert until(lambda choice=choice: client.task(choice).stopped) == "effect_in_flight"
        assert "pay" in client.task(choice).notice
        assert seals(client, choice) == [("park", "effect_in_flight")]
        assert marks(choice) == [first.pid]

    client.resume("retry")
    client.resume("result", "result", "paid by hand")
    client.cancel("cancel")
    assert result(client, "retry") == second.pid
    assert result(client, "result") == "paid by hand"
    with pytest.raises(TaskFailed):
        result(client, "cancel")
    assert client.task("cancel").outcome == "cancelled"
    assert [marks(choice) for choice in choices] == [[first.pid, second.pid], [first.pid], [first.pid]]


def test_a_kill_between_effects_repeats_neither_and_needs_no_operator(workers, client, marks, go):
    first = workers.start(lease=SHORT)
    client.start("between", task_id="t")
    assert first.wait(20) == -signal.SIGKILL
    go()
    second = workers.start()

    assert result(client, "t") == [first.pid, second.pid]
    assert (marks("first"), marks("second")) == ([first.pid], [second.pid])
    assert seals(client, "t") == [("redrive", "claim_lost")]


def test_a_transaction_cut_off_by_a_kill_commits_exactly_once(workers, client, marks, go, ledger):
    first = workers.start(lease=SHORT)
    client.start("booking", "book", "t")
    until(lambda: marks("book"))
    first.sigkill()
    go()
    second = workers.start()

    assert result(client, "t") == second.pid
    assert marks("book") == [first.pid, second.pid]
    assert ledger() == [second.pid]


def test_a_worker_frozen_past_its_lease_writes_nothing_and_goes_on_serving(workers, client, db, marks, go, ledger):
    stale = workers.start(lease=SHORT)
    tasks = [client.start("safe", "read"), client.start("booking", "book")]
    until(lambda: marks("read") and marks("book"))
    stale.send_signal(signal.SIGSTOP)

    # The tasks are still running when the stale worker thaws, so only the epoch tells the two holders apart.
    fresh = workers.start()
    until(lambda: fresh.pid in marks("read") and fresh.pid in marks("book"))
    logs = [client.events(task) for task in tasks]
    go(stale)
    stale.send_signal(signal.SIGCONT)
    until(lambda: all(task in stale.output for task in tasks))
    assert [client.events(task) for task in tasks] == logs
    assert ledger() == []

    go(fresh)
    assert [result(client, task) for task in tasks] == [[stale.pid, fresh.pid], fresh.pid]
    fresh.sigkill()
    assert ledger() == [fresh.pid]
    assert result(client, client.start("booking", "later")) == stale.pid
    assert sorted(ledger()) == sorted([fresh.pid, stale.pid])


def test_a_worker_frozen_in_a_transaction_holds_up_one_task_for_one_lease(workers, client, db, marks, go, ledger):
    fresh = workers.start(queue="other")
    assert result(client, client.start("quick", queue="other")) == fresh.pid
    frozen = workers.start(lease=SHORT + 2)
    client.start("locking", task_id="t")
    until(lambda: marks("t"))
    frozen.send_signal(signal.SIGSTOP)
    go()

    assert result(client, client.start("booking", "book", queue="other")) == fresh.pid
    assert db.execute("select from noeta._task where task_id = 't' for no key update skip locked").rowcount == 0
    heir = workers.start()
    assert result(client, "t") == heir.pid
    frozen.send_signal(signal.SIGCONT)
    until(lambda: "claim_lost" in frozen.output)
    assert ledger() == [fresh.pid, heir.pid]


def test_a_task_that_kills_its_workers_is_parked_at_the_third_seal_and_of_its_neighbours_only_an_effect(
    workers, client, marks
):
    neighbours = ["a", "b", "c"]
    client.start("neighbour", "a", "a")
    client.start("effect", "paying", "paying")
    client.start("poison", [*neighbours, "paying"], "poison")
    client.start_many({"kind": "neighbour", "input": name, "task_id": name} for name in neighbours[1:])
    for _ in range(3):
        assert workers.start(lease=SHORT).wait(20) == -signal.SIGKILL
    survivor = workers.start()

    assert until(lambda: client.task("poison").stopped) == "crash_loop"
    assert seals(client, "poison") == [("redrive", "claim_lost")] * 2 + [("park", "crash_loop")]
    assert [result(client, name) for name in neighbours] == neighbours
    assert all(1 <= len(seals(client, name)) <= 2 for name in neighbours)
    assert (seals(client, "paying"), len(marks("paying"))) == ([("park", "effect_in_flight")], 1)
    assert result(client, client.start("quick")) == survivor.pid
    assert len(marks("poison")) == 3


def test_sigterm_lets_a_running_effect_finish_and_claims_nothing_more(workers, client, marks, go):
    worker = workers.start(grace=60)
    client.start("effect", "pay", "t")
    until(lambda: marks("pay"))
    worker.terminate()
    until(lambda: "is stopping" in worker.output)
    client.start("quick", task_id="late")
    go()

    assert worker.wait(20) == 0
    assert client.task("t").result == worker.pid
    assert (client.task("late").status, client.task("late").epoch) == ("ready", 0)


def test_sigterm_releases_sync_steps_that_never_return_and_exits(workers, client, marks, go, ledger):
    first = workers.start(grace=0.2)
    for kind in ("safe", "effect", "booking"):
        client.start(kind, kind, kind)
    until(lambda: marks("safe") and marks("effect") and marks("booking"))
    first.terminate()

    assert first.wait(20) == 0
    assert [task.holder for task in client.tasks()] == [None] * 3
    go()
    second = workers.start()
    assert result(client, "safe") == [first.pid, second.pid]
    assert seals(client, "safe") == []
    assert [result(client, "booking")] == ledger() == [second.pid]
    assert until(lambda: client.task("effect").stopped) == "effect_in_flight"
    assert marks("effect") == [first.pid]
