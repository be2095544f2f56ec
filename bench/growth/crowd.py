"""A million waiting tasks, a tenth of them with timers, beside none."""

import os
import time

from bench.growth.rig import median_of

CROWD = int(os.environ.get("CROWD", 1_000_000))
IDLE_SECONDS = 30

# Copies of ten real waiting tasks, under ids of the usual sort. Going through a worker would take ten minutes.
_COPY = """
insert into copies
select seed, noeta._new_id(), clock_timestamp() from generate_series(2, %(each)s), unnest(%(seeds)s::text[]) seed
"""
_CHANGES = {"_task": "'root_id', id, 'created_at', born, 'active_at', born", "_event": "'at', born"}
_COPY_ROWS = """
insert into noeta.{table}
select copy.* from copies
join noeta.{table} original on original.task_id = copies.seed,
  jsonb_populate_record(original, jsonb_build_object('task_id', id, {changes})) copy
order by id
"""


def crowd(rig):
    figures = _measure(rig, "alone")
    rig.db.execute("vacuum")
    before = rig.value("select pg_database_size('bench')")
    gather_crowd(rig)
    size = (rig.value("select pg_database_size('bench')") - before) / CROWD
    return figures | _measure(rig, "in the crowd") | {"bytes a waiting task, with its log and indexes": size}


def gather_crowd(rig):
    """Return the ids of the ten originals."""
    with rig.workers():
        seeds = rig.sleepers(9) + rig.start("sleeper", 1, input=30 * 86400)
        rig.until(seeds, "waiting")

    rig.db.execute('create temporary table copies (seed text collate "C", id text, born timestamptz)')
    rig.db.execute(_COPY, {"seeds": seeds, "each": CROWD // 10})
    for table, changes in _CHANGES.items():
        rig.db.execute(_COPY_ROWS.format(table=table, changes=changes))
    rig.db.execute("drop table copies")
    rig.db.execute("vacuum analyze")
    rig.db.execute("checkpoint")
    waiting = rig.db.execute("select count(*), count(ready_at) from noeta.tasks where status = 'waiting'").fetchone()
    assert waiting == (CROWD, CROWD // 10), waiting
    return seeds


def _measure(rig, where):
    with rig.workers() as [worker]:
        rate, latency = median_of(rig.wake_rate), rig.wake_ms()
        time.sleep(2)
        return {
            f"wakes/s, {where}": rate,
            f"signal to user code, ms, {where}": latency,
            f"the worker's memory, MB, {where}": worker.memory_info().rss / 1e6,
            f"an idle worker's queries a second, {where}": rig.queries_in(IDLE_SECONDS) / IDLE_SECONDS,
        }
