"""A step's child processes leave the worker alone."""

import multiprocessing
import socket
from pathlib import Path

from noeta_pg import Client
from noeta_pg.client._connections import MAX_CONNECTIONS
from tests.support.processes import Workers


def test_a_steps_children_share_neither_the_workers_signals_nor_its_sockets(dsn, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with Workers(Path(__file__).with_name("forking.py"), dsn, tmp_path) as workers, Client(dsn) as client:

        def run(*call):
            return client.result(client.start("forks", call), 30)

        worker = workers.start(**{"health-port": port})
        assert run("pooled", "fork") == 14
        assert run("signalled") == [-15]
        assert run("inherited") == {"parent": True, "child": 0}
        assert run("pooled", "spawn") == 14
        assert "stopping" not in worker.output
        worker.terminate()
        assert worker.wait(20) == 0


def test_a_client_works_in_a_child_that_was_forked_while_other_threads_had_all_its_connections(dsn):
    with Client(dsn) as client:
        client.start("job", None, "parent")
        for _ in range(MAX_CONNECTIONS):
            client._calls.acquire()
        child = multiprocessing.get_context("fork").Process(target=client.start, args=["job"], daemon=True)
        child.start()
        client._calls.release(MAX_CONNECTIONS)
        child.join(20)
        assert len(client.tasks()) == 2
