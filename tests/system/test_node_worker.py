"""examples/node/, in real Node processes."""

import json
import os
import shutil
import signal
import socket
import subprocess
import threading
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from tests.support import connect, until, until_blocked
from tests.support.console import TOKEN, chromium, console
from tests.support.processes import WorkerProcess, Workers

HERE = Path(__file__).parent
EXAMPLE = HERE.parents[1] / "examples" / "node"
NEVER = 600_000  # A lease or a poll so long that only a notification can explain what happens.
NODE = "from pg_stat_activity where datname = current_database() and application_name like 'node-%'"


@pytest.fixture(scope="session")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("node")
    shutil.copytree(EXAMPLE, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("node_modules", "*-lock.json"))
    shutil.copy(HERE / "node_handlers.ts", folder)
    install = ["npm", "install", "--prefer-offline", "--ignore-scripts", "--no-audit", "--no-fund"]
    subprocess.run(install, cwd=folder, check=True)
    return folder


@pytest.fixture
def node(project, dsn, db, tmp_path, monkeypatch):
    """Start a worker, and return once it listens. The kernel's promises are checked afterwards."""
    started = []
    (tmp_path / "node_modules").symlink_to(project / "node_modules")

    def listeners():
        return {row["pid"] for row in db.execute(f"select pid {NODE} and query like 'listen%' and state = 'idle'")}

    def start(file="node_handlers.ts", dsn=dsn, **options):
        before = listeners()
        monkeypatch.setenv("NOETA_DSN", dsn)
        command = ["node", "--import", "tsx", project / file, json.dumps(options)]
        started.append(worker := WorkerProcess(command, tmp_path / f"node-{len(started)}.log"))
        until(lambda: listeners() - before)
        return worker

    start.listeners = listeners
    yield start
    for worker in started:
        worker.sigkill()
        print(worker.output)
    assert db.execute("select * from noeta.check()").fetchall() == []


@pytest.fixture
def marks(tmp_path):
    (tmp_path / "marks").touch()
    return lambda: (tmp_path / "marks").read_text().splitlines()


@pytest.fixture
def let(tmp_path):
    return lambda *effects: [(tmp_path / effect).touch() for effect in effects]


def reaches(db, task_id="t", **columns):
    def matching():
        row = db.execute("select * from noeta.tasks where task_id = %s", [task_id]).fetchone()
        return columns.items() <= row.items() and row

    return until(matching)


def types(db):
    return [row["type"] for row in db.execute("select type from noeta.events where task_id = 't' order by seq")]


def in_first_effect(client, marks):
    client.start("two", task_id="t")
    until(lambda: marks() == ["first began"])


ONCE_EACH = ["first began", "first done", "second began", "second done"]


def test_it_type_checks(project):
    done = subprocess.run(["npm", "run", "check"], cwd=project, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_a_python_agents_subtask_runs_on_node_and_is_approved_in_a_browser(node, dsn, db, client, tmp_path):
    ledger = tmp_path / "refunds.log"
    with Workers(EXAMPLE / "desk.py", dsn, tmp_path) as workers, console(dsn) as address, chromium() as browser:
        workers.start()
        node("refund.ts")
        page = browser.new_page()
        page.goto(f"{address}#token={TOKEN}")
        client.start("desk", "Refund $30 on order 7", "ticket-7")

        expect(page.locator(".call")).to_contain_text("Refund $30 on order 7", timeout=30_000)
        child = db.execute("select task_id from noeta.tasks where parent_id = 'ticket-7'").fetchone()["task_id"]
        for task_id in ["ticket-7", child]:
            reaches(db, task_id, status="waiting", holder=None)
        assert not ledger.exists()

        page.get_by_role("button", name="Allow", exact=True).click()
        page.get_by_role("dialog").get_by_role("textbox").fill("Ada")
        page.keyboard.press("Enter")
        reaches(db, child, outcome="completed")
        paid = json.loads(ledger.read_text())
        assert paid["what"] == "Refund $30 on order 7"
        assert client.answer(child, "manager", "deny").on_behalf_of == "Ada"
        page.goto(f"{address}#/task?id=ticket-7")
        answer = f"Payments says: Refunded, with receipt {paid['receipt']}."
        expect(page.get_by_text(answer).first).to_be_visible(timeout=30_000)


def test_a_denied_or_cancelled_refund_is_not_paid(node, db, client, tmp_path):
    worker = node("refund.ts")
    for task_id in ["denied", "cancelled"]:
        client.start("refund", "order 7", task_id)
        reaches(db, task_id, status="waiting")
    worker.sigkill()
    client.answer("denied", "manager", "deny")
    client.answer("cancelled", "manager", "allow")
    client.cancel("cancelled")
    node("refund.ts")
    reaches(db, "denied", result="The refund was declined.")
    reaches(db, "cancelled", outcome="cancelled")
    assert not (tmp_path / "refunds.log").exists()


def test_a_kill_while_waiting_costs_nothing_even_with_a_log_in_several_parts(node, db, client, marks, let):
    let("first")
    worker = node()
    client.start("asks", task_id="t")
    reaches(db, status="waiting", holder=None)
    worker.sigkill()
    for _ in range(3):
        client.signal("t", "noise", "x" * 3_000_000)
    client.answer("t", "ok", "allow")
    node()
    reaches(db, result=["first", True])
    assert marks() == ["first began", "first done"]
    assert "StepAttemptAbandoned" not in types(db)
    assert types(db).count("Waiting") == 1


@pytest.mark.parametrize(
    ("action", "result", "then"), [("retry", "first", ONCE_EACH), ("result", "by hand", ONCE_EACH[2:])]
)
def test_a_kill_in_mid_effect_stops_the_task_until_a_person_chooses(node, db, client, marks, let, action, result, then):
    worker = node(lease=3000)
    in_first_effect(client, marks)
    worker.sigkill()
    let("first", "second")
    node(poll=NEVER)
    reaches(db, stopped="effect_in_flight")

    client.say("t", "What happened?")
    assert client.task("t").stopped == "effect_in_flight"
    assert marks() == ["first began"]

    db.execute("select noeta.resume('t', %s, %s)", [action, json.dumps(result) if action == "result" else None])
    reaches(db, result=[result, "second"])
    assert marks() == ["first began", *then]


def test_a_worker_frozen_past_its_lease_aborts_and_writes_nothing(node, db, client, marks):
    frozen = node(lease=3000)
    in_first_effect(client, marks)
    frozen.send_signal(signal.SIGSTOP)
    other = node()
    seq = reaches(db, stopped="effect_in_flight")["seq"]
    other.sigkill()
    frozen.send_signal(signal.SIGCONT)
    until(lambda: "claim lost" in frozen.output)
    assert marks() == ["first began", "first aborted"]
    assert reaches(db, stopped="effect_in_flight")["seq"] == seq
    client.start("echo", "still here", "next")
    reaches(db, "next", result="still here")


def test_notifications_start_a_task_and_a_cancel_aborts_its_effect(node, db, client, marks):
    node(lease=NEVER, poll=NEVER)
    in_first_effect(client, marks)
    client.cancel("t")
    reaches(db, outcome="cancelled")
    assert marks() == ["first began", "first aborted"]


def test_an_effect_may_outlast_its_first_lease(node, db, client, marks, let):
    node(lease=3000)
    in_first_effect(client, marks)
    first = reaches(db)["lease_until"]
    until(lambda: db.execute("select now() > %s + interval '1 s' as past", [first]).fetchone()["past"])
    let("first", "second")
    reaches(db, outcome="completed")
    assert marks() == ONCE_EACH


def test_sigterm_finishes_the_effect_in_flight_and_releases_the_task(node, db, client, marks, let):
    worker = node(lease=NEVER)
    in_first_effect(client, marks)
    worker.terminate()
    status = Path(f"/proc/{worker.pid}/status")  # The signal must have arrived before the effect ends.
    until(lambda: "ShdPnd:\t0000000000000000" in status.read_text())
    let("first", "second")
    assert worker.wait(20) == 0
    reaches(db, status="ready", holder=None)
    assert marks() == ONCE_EACH[:2]
    node()
    reaches(db, result=["first", "second"])
    assert marks() == ONCE_EACH
    assert "StepAttemptAbandoned" not in types(db)


def test_killed_connections_lose_no_claim_and_it_listens_again(node, dsn, db, client, marks, let):
    node(lease=NEVER, poll=NEVER)
    in_first_effect(client, marks)
    before = node.listeners()
    with connect(dsn) as sender, sender.transaction():
        sender.execute("select noeta.signal('t', 'holds-the-row')")
        let("first", "second")
        appending = until(
            lambda: db.execute(f"select pid {NODE} and query like '%noeta.append%' and state = 'active'").fetchone()
        )
        until_blocked(db, appending["pid"])
        db.execute(f"select pg_terminate_backend(pid) {NODE}")
    reaches(db, result=["first", "second"])
    assert marks() == ONCE_EACH
    until(lambda: node.listeners() - before)
    client.start("echo", "heard", "next")
    reaches(db, "next", result="heard")


@pytest.fixture
def lossy(dsn, tmp_path_factory):
    """A proxy that hangs up in place of the reply to the first EffectDone. Yields its DSN, and whether it has."""
    parts, folder, lost = conninfo_to_dict(dsn), tmp_path_factory.mktemp("proxy"), threading.Event()
    name = f".s.PGSQL.{parts.get('port', 5432)}"

    def relay(near):
        doomed = threading.Event()

        def requests():
            with suppress(OSError):
                while data := near.recv(65536):
                    if b"EffectDone" in data and not lost.is_set():
                        lost.set()
                        doomed.set()
                    far.sendall(data)
                far.shutdown(socket.SHUT_WR)

        with near, socket.socket(socket.AF_UNIX) as far, suppress(OSError):
            far.connect(f"{parts['host']}/{name}")
            threading.Thread(target=requests, daemon=True).start()
            while (data := far.recv(65536)) and not doomed.is_set():
                near.sendall(data)
            near.shutdown(socket.SHUT_RDWR)

    def accept():
        with suppress(OSError):
            while True:
                threading.Thread(target=relay, args=[door.accept()[0]], daemon=True).start()

    with socket.create_server(os.fspath(folder / name), family=socket.AF_UNIX) as door:
        threading.Thread(target=accept, daemon=True).start()
        yield make_conninfo(dsn, host=os.fspath(folder)), lost
        door.shutdown(socket.SHUT_RDWR)


def test_an_append_whose_reply_is_lost_is_logged_once(lossy, node, db, client, marks, let):
    dsn, lost = lossy
    let("first", "second")
    node(dsn=dsn)
    client.start("two", task_id="t")
    reaches(db, result=["first", "second"])
    assert lost.is_set()
    assert types(db) == ["TaskCreated", *["EffectBegun", "EffectDone"] * 2, "TaskEnded"]


def test_errors_and_refusals_fail_the_task_and_other_kinds_are_left(node, dsn, db, client, let):
    parts = conninfo_to_dict(dsn)
    let("first")
    for kind in ["other", "throws", "unstorable"]:
        client.start(kind, task_id=kind)
    db.execute("""select noeta.start('asks', task_id => 'asks', options => '{"unattended": true}')""")
    node(slots=1, dsn=f"postgresql:///{parts.pop('dbname')}?{urlencode(parts)}")
    for task_id, cause in {"throws": "no such order", "unstorable": "Unicode", "asks": "unattended"}.items():
        assert cause in reaches(db, task_id, outcome="failed")["error"]["message"]
    assert reaches(db, "other")["status"] == "ready"
