"""`noeta-pg worker --health-port` and `--otel`."""

import json
import socket
import subprocess
from http.client import HTTPConnection
from pathlib import Path

from noeta_pg import Client
from tests.support import until
from tests.support.processes import NOETA_PG, WorkerProcess

HERE = Path(__file__).parent


def ask(port, method="GET", path="/health"):
    connection = HTTPConnection("127.0.0.1", port, timeout=10)
    try:
        connection.request(method, path)
        reply = connection.getresponse()
        return reply.status, reply.read()
    except ConnectionRefusedError:
        return None, b""
    finally:
        connection.close()


def test_health_shows_a_blocked_loop_and_spans_are_flushed_at_exit(dsn, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    flags = ["--dsn", dsn, "--lease=2", "--poll=0.1", f"--health-port={port}", "--otel"]
    worker = WorkerProcess([NOETA_PG, "worker", HERE / "observed.py", *flags], tmp_path / "log")
    try:
        until(lambda: "serves" in worker.output)
        healthy = {"ok": True, "stopping": False, "listening": True, "running": 0, "counters": {}}
        until(lambda: json.loads(ask(port)[1]) == healthy)
        assert (ask(port, "HEAD"), ask(port, path="/")[0]) == ((200, b""), 404)

        with Client(dsn) as client:
            client.start("blocking", task_id="t")
            until(lambda: ask(port)[0] == 503)
            assert json.loads(ask(port)[1]) == healthy | {"ok": False, "running": 1}
            (tmp_path / "go").touch()
            client.result("t", timeout=20)
        until(lambda: ask(port)[0] == 200)
        worker.terminate()
        assert worker.wait(20) == 0
        assert '"noeta.task_id": "t"' in worker.output
        assert "no provider" not in worker.output
    finally:
        worker.sigkill()
        print(worker.output)


def test_it_says_that_a_port_is_taken_and_that_nothing_collects_its_telemetry(dsn):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        flags = ["--dsn", dsn, f"--health-port={taken.getsockname()[1]}", "--otel"]
        done = subprocess.run([NOETA_PG, "worker", HERE / "killable.py", *flags], capture_output=True, text=True)
    assert done.returncode == 1
    assert "Address already in use" in done.stderr
    assert "no provider" in done.stderr
