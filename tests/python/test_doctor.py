"""`noeta-pg doctor` and `noeta.queues`. The check for a pooler is in tests/system/test_pooler.py."""

import json
import re
import shlex

import pytest
from click.testing import CliRunner
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from noeta_pg import schema
from noeta_pg.cli import main
from noeta_pg.embedded._server import TemporaryServer
from tests.support import as_superuser, connect

AT_ONCE = "--patience=0.000001"


def run(dsn, *arguments):
    return CliRunner().invoke(main, arguments, env={"NOETA_DSN": dsn}, catch_exceptions=False)


def findings(dsn, *arguments):
    """For each check that failed, its problems, each followed by its advice."""
    result = run(dsn, "doctor", "--json", *arguments)
    found = {
        name: [f"{p['problem']} {p['advice']}" for p in ps] for name, ps in json.loads(result.stdout).items() if ps
    }
    assert result.exit_code == bool(found)
    return found


@pytest.fixture
def task(db):
    """Make a task in a queue, claim it, and append a patch."""

    def make(task_id, queue="default", lease="1 h", **patch):
        db.execute("select noeta.start('job', task_id => %s, queue => %s)", [task_id, queue])
        [claim] = db.execute("select epoch from noeta.claim('w', %s, lease => %s)", [queue, lease])
        if patch:
            db.execute("select noeta.append(%s, %s, patch => %s)", [task_id, claim["epoch"], json.dumps(patch)])

    return make


def test_a_healthy_database_passes_every_check(dsn, db, task):
    task("running")
    task("waiting", wait={"on": "input"})
    task("ended", end={"outcome": "failed", "error": {"code": "x", "message": "x"}})
    assert findings(dsn, AT_ONCE) == {}
    db.execute("select noeta.start('job')")

    result = run(dsn, "doctor", "--deep")
    checks = ["schema", "notifications", "ready tasks", "stopped tasks", "schedules", "old transactions", "invariants"]
    assert (result.exit_code, result.output.splitlines()) == (0, [f"ok    {check}" for check in checks])


def test_a_schema_that_is_missing_or_too_new(empty_dsn, dsn, db):
    [problem] = findings(empty_dsn).pop("schema")
    assert re.search("not installed .* Run `noeta-pg install`", problem)
    db.execute("insert into noeta._migration (version, name, breaking) values (9999, 'future', true)")
    [problem] = findings(dsn).pop("schema")
    assert "Upgrade the noeta-pg package" in problem


@pytest.mark.parametrize(
    ("changed", "listener", "expected"),
    [
        ({}, {"dbname": "postgres"}, "do not arrive.*--listen-dsn"),
        ({}, {"dbname": "absent", "password": "hunter2"}, "does not exist.*--listen-dsn"),
        ({"options": "-c noeta.notify=off"}, {}, "reset noeta.notify"),
        ({"options": "-c default_transaction_read_only=on"}, {}, "read-only.*primary"),
    ],
)
def test_notifications_that_do_not_arrive(dsn, changed, listener, expected):
    found = findings(make_conninfo(dsn, **changed), "--listen-dsn", make_conninfo(dsn, **listener))
    [problem] = found.pop("notifications")
    assert re.search(expected, problem)
    assert "hunter2" not in problem
    assert not found


def test_tasks_that_no_worker_serves_are_told_from_those_whose_workers_are_behind(dsn, db, task):
    task("held", "busy")
    task("lapsed", "orphaned", lease="1 microsecond")
    task("due", "late", wait={"on": "input", "until": "2000-01-01T00:00Z"})
    db.execute("select noeta.start('job', queue => q) from unnest(array['busy', 'a b', 'a b']) q")

    found = {re.search("queue '(.*?)'", problem)[1]: problem for problem in findings(dsn, AT_ONCE)["ready tasks"]}
    assert found.keys() == {"busy", "orphaned", "late", "a b"}
    assert "raise --concurrency" in found["busy"]
    assert re.fullmatch("2 .*no worker.*noeta-pg worker APP --queue 'a b'", found["a b"])


def test_a_task_behind_one_that_holds_its_place_is_no_trouble_but_the_holder_can_be(dsn, db):
    options = json.dumps({"concurrency": {"key": "k", "limit": 1, "hold": True}})
    for task_id in "ab":
        db.execute("select noeta.start('job', task_id => %s, options => %s)", [task_id, options])
    db.execute("""select noeta.append(task_id, epoch, patch => '{"wait": {"on": "input"}}') from noeta.claim('w')""")
    assert findings(dsn, AT_ONCE) == {}
    db.execute("select noeta.say('a', 'Go on')")
    [problem] = findings(dsn, AT_ONCE)["ready tasks"]
    assert problem.startswith("1 task ")


def test_a_schedule_or_a_timeout_that_no_worker_serves(dsn, db, task):
    task("waiting", wait={"on": "input"})
    db.execute("select noeta.schedule(n, 'job', '@daily', queue => n) from unnest(array['late', 'paused', 'fine']) n")
    db.execute("update noeta._timetable set next_at = now() - interval '1 h' where name <> 'fine'")
    db.execute("select noeta.pause_schedule('paused')")
    db.execute("update noeta._task set timeout_at = now() - interval '1 h'")
    found = findings(dsn)
    [problem] = found.pop("schedules")
    assert re.fullmatch("Schedule 'late' was due .*--queue late", problem)
    assert found.keys() == {"ready tasks"}


def test_the_commands_that_it_gives_for_a_stopped_task_work(dsn, task):
    task("-it's $(odd)", park={"reason": "code_changed", "text": "\x1b[2J"})
    assert "\x1b" not in run(dsn, "doctor").output
    [problem] = findings(dsn)["stopped tasks"]
    assert "Deploy code" in problem
    for command in re.findall(r"noeta-pg (.*?)(?:$|\n| Or )", problem):
        assert run(dsn, *shlex.split(command)).exit_code == 0, command
    assert findings(dsn) == {}


def test_many_stopped_tasks_are_counted(dsn, task):
    for number in range(12):
        task(str(number), park={"reason": "mine", "text": "Look at this."})
    problems = findings(dsn)["stopped tasks"]
    assert len(problems) == 11
    assert "2 more" in problems[-1]
    assert run(dsn, *shlex.split(problems[-1].partition("noeta-pg ")[2])).exit_code == 0


def test_the_statement_that_it_gives_for_an_old_transaction_ends_it(dsn, db):
    with connect(dsn, autocommit=False) as old:
        old.execute("select pg_current_xact_id()")
        assert findings(dsn) == {}
        [problem] = findings(dsn, AT_ONCE)["old transactions"]
        db.execute(problem.rpartition(": ")[2].replace(")", ", 20000)"))
        assert findings(dsn, AT_ONCE) == {}
        old.close()


def test_the_statement_that_it_gives_for_a_prepared_transaction_ends_it():
    with TemporaryServer({"max_prepared_transactions": 1}) as server, connect(server.dsn) as db:
        schema.install(db)
        db.execute("begin; select pg_current_xact_id(); prepare transaction 'forgotten'")
        [problem] = findings(server.dsn, AT_ONCE)["old transactions"]
        db.execute(problem.rpartition(": ")[2])
        assert findings(server.dsn, AT_ONCE) == {}


def test_deep_finds_a_broken_invariant(dsn, db, task):
    task("t", wait={"on": "input"})
    db.execute("delete from noeta._event where seq = 1")
    assert findings(dsn) == {}
    assert "Task t breaks numbering" in findings(dsn, "--deep")["invariants"][0]


def test_a_reader_can_run_it_and_a_stranger_is_told_what_they_lack(dsn, db):
    role = f"doctor_{conninfo_to_dict(dsn)['dbname']}"
    with connect(as_superuser(dsn)) as admin:
        admin.execute(f"create role {role} login")
    [problem] = findings(make_conninfo(dsn, user=role))["schema"]
    assert "noeta.grant_access" in problem
    db.execute("select noeta.grant_access(%s, 'reader')", [role])
    assert findings(make_conninfo(dsn, user=role), "--deep") == {}


def test_the_queues_view_counts_each_queues_tasks(db, task):
    task("running")
    task("stopped", park={"reason": "mine", "text": "Look at this."})
    task("sleeping", wait={"on": "input", "until": "2999-01-01T00:00Z"})
    task("completed", end={"outcome": "completed"})
    task("failed", "other", end={"outcome": "failed", "error": {"code": "x", "message": "x"}})
    db.execute("select noeta.start('job', task_id => n::text) from generate_series(1, 3) n")

    default, other = db.execute("select * from noeta.queues order by queue")
    [first] = db.execute("select ready_at from noeta.tasks where task_id = '1'")
    assert default.pop("oldest_ready_at") == first["ready_at"]
    assert default.pop("next_due_at").year in (2998, 2999)
    counts = {"ready": 3, "running": 1, "waiting": 2, "stopped": 1, "completed": 1, "failed": 0, "cancelled": 0}
    assert default == {"queue": "default", "holders": 1, **counts}
    assert {name: value for name, value in other.items() if value} == {"queue": "other", "failed": 1}
