"""`noeta-pg demo`, run as a user runs it."""

import os
import re
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pexpect
import pytest

from noeta_pg import Client
from noeta_pg.embedded._server import Server
from tests.support import until
from tests.support.processes import NOETA_PG


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """The demo's TMPDIR. It runs in the folder above."""
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "tmp"


@pytest.fixture
def embedded(scratch):
    server = Server(".noeta")
    yield server
    server.stop("immediate")


def demo(*arguments, typed=""):
    """Return the exit status and the output, once sure that no process of the demo's group is left."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen([NOETA_PG, "demo", *arguments], text=True, start_new_session=True, **pipes) as process:
        output, _ = process.communicate(typed)
    assert_all_gone(process.pid)
    assert "Traceback" not in output
    return process.returncode, output


def at_the_question(*arguments):
    terminal = pexpect.spawn(str(NOETA_PG), ["demo", *arguments], encoding="utf-8", timeout=60, dimensions=(50, 200))
    terminal.expect_exact("[Y/n]")
    return terminal


def finish(terminal):
    output = terminal.read()
    terminal.close()
    assert_all_gone(terminal.pid)
    assert "Traceback" not in output
    return output


def assert_all_gone(group):
    with pytest.raises(ProcessLookupError):  # Any that are left are killed by the asking.
        os.killpg(group, signal.SIGKILL)


def test_with_no_database_it_runs_twice_and_leaves_the_embedded_server_as_it_found_it(embedded, scratch):
    status, output = demo("--yes")
    assert status == 0, output
    assert re.search(r"quarantine_duplicates +waiting +nobody", output)
    assert "died of SIGKILL" in output
    assert "3 of 3 duplicates moved" in output
    assert len(set(re.findall(r"Worker \d is pid (\d+)", output))) == 2
    assert set(re.findall(r"\.quarantine/\w+/files/(.*)", output)) == {
        "downloads/IMG_0412.jpg",
        "downloads/invoice (1).pdf",
        "old laptop/photos/harbour.jpg",
    }
    assert not embedded.running

    embedded.start()
    status, output = demo(typed="n\n")
    assert status == 0, output
    assert "0 of 3 duplicates moved" in output
    assert ".quarantine" not in output
    assert embedded.running
    assert list(scratch.iterdir()) == []
    with Client(embedded.dsn) as client:
        assert [task.result["moved"] for task in client.tasks(kind="quarantine_duplicates")] == [0, 3]


def test_at_the_question_the_worker_is_dead_and_the_task_waits_unheld_and_no_other_is_touched(dsn, client, scratch):
    client.start("quarantine_duplicates", str(scratch), "mine")
    terminal = at_the_question("--dsn", dsn)

    with pytest.raises(ProcessLookupError):
        os.kill(int(re.search(r"Worker 1 is pid (\d+)", terminal.before)[1]), 0)
    [request] = client.requests()
    task = client.task(request.task_id)
    assert (task.status, task.holder) == ("waiting", None)
    assert len([path for path in Path(task.input).rglob("*") if path.is_file()]) == 8

    client.answer(request.task_id, request.request_id, "deny")
    terminal.sendline("y")
    assert "An answer from elsewhere came first" in finish(terminal)
    assert terminal.exitstatus == 0
    assert client.task(request.task_id).result == {"duplicates": 3, "moved": 0}
    assert client.task("mine").epoch == 0
    assert not Path(".noeta").exists()


def test_ctrl_c_stops_the_workers_and_the_server_that_the_demo_started(embedded, scratch):
    terminal = at_the_question()
    terminal.sendline("y")
    terminal.expect_exact("on timer")
    terminal.sendintr()

    finish(terminal)
    assert terminal.exitstatus not in (0, None)
    assert not embedded.running
    assert list(scratch.iterdir()) == []


def test_sigterm_leaves_no_task_waiting_however_often_it_is_repeated(dsn, client, db, scratch):
    terminal = at_the_question("--dsn", dsn)
    [request] = client.requests()

    def ended():
        with suppress(ProcessLookupError):
            os.killpg(terminal.pid, signal.SIGTERM)
        return client.task(request.task_id).status == "ended"

    until(ended)

    finish(terminal)
    assert [task.outcome for task in client.tasks(kind="quarantine_duplicates")] == ["cancelled"]
    assert list(scratch.iterdir()) == []
    # The worker that ended the task was outside the process group. Alive, it would still be connected.
    client.close()
    connected = "select from pg_stat_activity where datname = current_database() and usename = current_user"
    until(lambda: db.execute(connected).rowcount == 1)


def test_with_nobody_to_ask_it_approves_nothing_and_names_the_flag(dsn, client, scratch):
    status, output = demo("--dsn", dsn)
    assert status == 1
    assert "use --yes" in output
    assert [task.outcome for task in client.tasks(kind="quarantine_duplicates")] == ["cancelled"]


def test_it_does_not_install_the_schema_in_your_database_unasked(empty_dsn, scratch):
    status, output = demo("--yes", "--dsn", empty_dsn)
    assert status == 1
    assert "noeta-pg install" in output
