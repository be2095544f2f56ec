"""Concurrency keys with 100,000 tasks ready: other tasks' throughput beside one at its limit, and a key's own."""

import time

from bench.growth.rig import median_of

TASKS = 5000


def keys(rig):
    def drain(options):
        with rig.db.transaction():
            query = f"select noeta.start('noop', options => {options}) from generate_series(1, %s) n"
            ids = [row[0] for row in rig.db.execute(query, [TASKS])]
            since = time.time()
        return TASKS / rig.seconds_to_end(ids, since)

    def measure(where):
        keyed = "jsonb_build_object('concurrency', jsonb_build_object('key', 'tenant ' || mod(n, 20), 'limit', 10))"
        with rig.workers():
            return {
                f"tasks/s with no key, {where}": median_of(lambda: drain("'{}'")),
                f"tasks/s over 20 keys with a limit of 10, {where}": median_of(lambda: drain(keyed)),
                f"signal to user code, ms, {where}": rig.wake_ms(100),
            }

    figures = measure("alone")
    rig.start("noop", 100_001, options={"concurrency": {"key": "full", "limit": 1}})
    assert rig.value("select count(*) from noeta.claim('a slow worker', max_tasks => 5, lease => '1 hour')") == 1
    figures |= measure("beside the full key")
    assert rig.value("select count(*) from noeta.tasks where status = 'ready'") == 100_000

    ids = rig.start("noop", 100_000, options={"concurrency": {"key": "busy", "limit": 200}})
    since = time.time()
    with rig.workers():
        figures["tasks/s from one key's backlog, with a limit of 200"] = len(ids) / rig.seconds_to_end(ids, since)
    return figures
