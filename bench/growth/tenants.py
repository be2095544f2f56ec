"""Tenants: how fast their tasks drain, and how long one's task waits beside another's backlog."""

import statistics
import time

from bench.growth.rig import median_of

_START = """
select noeta.start('noop', options => jsonb_strip_nulls(jsonb_build_object(
  'tenant', 'tenant ' || mod(n, nullif(%s::int, 0))
))) from generate_series(1, %s) n
"""


def tenants(rig, tasks=5000, backlog=100_000):
    def drain(count):
        with rig.db.transaction():
            ids = [row[0] for row in rig.db.execute(_START, [count, tasks])]
            since = time.time()
        return tasks / rig.seconds_to_end(ids, since)

    def start_to_end_ms(client):
        def once():
            task = rig.client.task(task_id := client.start("noop"))
            client.result(task_id)
            return (rig.client.task(task_id).ended_at - task.created_at).total_seconds() * 1000

        return statistics.median(once() for _ in range(5))

    figures, small = {}, rig.client.for_tenant("small")
    with rig.workers():
        for count in (0, 1, 10, 1000):
            label = f"tasks/s over {count:,} tenant{'s' * (count > 1)}" if count else "tasks/s with no tenant"
            figures[label] = median_of(lambda count=count: drain(count))
        figures["start to end, ms, alone"] = start_to_end_ms(small)

    rig.start("noop", backlog, options={"tenant": "big"})
    with rig.workers():
        figures["start to end, ms, beside another tenant's backlog"] = start_to_end_ms(small)
        figures["the same for a task with no tenant"] = start_to_end_ms(rig.client)
        figures["tasks left in the backlog"] = rig.value("select count(*) from noeta.tasks where status = 'ready'")
    return figures
