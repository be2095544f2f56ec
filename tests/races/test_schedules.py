"""Schedules under many claimers, and beside locks."""

import threading
from concurrent.futures import ThreadPoolExecutor

from tests.support import connect

DECLARE = """
select noeta.schedule('s' || n, 'k', '* * * * *', options => '{"overlap": "allow", "catch_up": 100}')
from generate_series(1, 10) n
"""
RUNS = """
select count(*) as runs, count(distinct context) as times,
  extract(epoch from max(at) - min(at)) / 60 + 1 as minutes
from noeta.tasks, cast(context ->> 'scheduled_for' as timestamptz) at group by labels
"""


def test_each_run_starts_once_while_many_workers_declare_and_claim(dsn, db, skip_ahead):
    together = threading.Barrier(6, action=lambda: skip_ahead(3), timeout=20)

    def work(worker):
        with connect(dsn) as conn:
            for _ in range(5):
                together.wait()
                conn.execute(DECLARE)
                conn.execute("select from noeta.claim(%s, lease => '1 day')", [worker])

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(work, "abcdef"))
    while db.execute("select noeta.tick()").fetchone()["tick"]:
        pass
    rows = db.execute(RUNS).fetchall()
    assert len(rows) == 10
    assert all(row["runs"] == row["times"] == row["minutes"] >= 12 for row in rows)


def test_a_claim_passes_over_a_locked_schedule_and_a_key_that_is_being_taken(a, b, db, skip_ahead):
    db.execute("""select noeta.schedule('keyed', 'k', '* * * * *', options => '{"unique_key": "u"}')""")
    db.execute("select noeta.schedule(name, 'k', '* * * * *') from unnest('{locked,free}'::text[]) name")
    skip_ahead(1)
    with a.conn.transaction(force_rollback=True):
        a.conn.execute("""select noeta.start('k', options => '{"unique_key": "u"}'), noeta.pause_schedule('locked')""")
        assert len(b.claims("default")) == 1
    skip_ahead(1)
    b.claims("default")
    assert db.execute("select from noeta.schedules where last_task_id is not null and error is null").rowcount == 3
