"""An ORM's writes happen exactly once, though the worker is killed after it has made them."""

from pathlib import Path

import pytest

from noeta_pg import Client
from tests.support import until
from tests.support.processes import Workers


@pytest.mark.parametrize("function", ["by_django", "by_session", "by_async_session"])
def test_a_write_before_a_kill_is_made_once_by_the_next_worker(dsn, db, tmp_path, monkeypatch, function):
    monkeypatch.setenv("NOETA_DSN", dsn)
    db.execute("create table ledger (pid int primary key)")
    file = Path(__file__).with_name("killable_orms.py")
    with Workers(file, dsn, tmp_path, poll=0.1) as workers, Client(dsn) as client:
        task = client.start("book", function)
        first = workers.start(lease=3)
        until((tmp_path / "written").exists, timeout=60)
        first.sigkill()
        (tmp_path / "go").touch()
        second = workers.start(lease=60)
        assert client.result(task, timeout=60) == second.pid

    assert db.execute("table ledger").fetchall() == [{"pid": second.pid}]
    callbacks = [path.name for path in tmp_path.glob("committed-*")]
    assert callbacks == ([f"committed-{second.pid}"] if function == "by_django" else [])
