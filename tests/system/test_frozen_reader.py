"""A worker that freezes while Postgres is sending it more than the socket holds. That session is never idle."""

import signal
import socket
from pathlib import Path

from psycopg.conninfo import make_conninfo

from noeta_pg import Client, schema
from noeta_pg.embedded._server import TemporaryServer
from tests.support import connect, until
from tests.support.processes import Workers

KILLABLE = Path(__file__).parents[1] / "end_to_end" / "killable.py"


def test_its_transaction_is_ended_and_another_worker_commits_once(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    with (
        TemporaryServer({"listen_addresses": "127.0.0.1", "port": port}) as server,
        connect(server.dsn) as db,
        Client(server.dsn) as client,
        Workers(KILLABLE, make_conninfo(server.dsn, host="127.0.0.1"), tmp_path, poll=0.1) as workers,
    ):
        schema.install(db)
        db.execute("create table ledger (name text primary key, pid int); select pg_advisory_lock(1)")
        frozen = workers.start(lease=3)
        client.start("reading", task_id="t")
        until(lambda: db.execute("select from pg_stat_activity where wait_event = 'advisory'").rowcount)
        frozen.send_signal(signal.SIGSTOP)
        db.execute("select pg_advisory_unlock(1)")
        until(lambda: db.execute("select from pg_stat_activity where wait_event = 'ClientWrite'").rowcount)

        heir = workers.start()
        assert client.result("t", timeout=30) == heir.pid
        assert db.execute("select pid from ledger").fetchall() == [{"pid": heir.pid}]
