"""From 1 to 8 busy workers, and 50 idle ones. On few cores this shows only that they do not get in each other's way."""

import time

from bench.growth.rig import median_of

TASKS = 10_000


def workers(rig):
    def drain():
        with rig.db.transaction():
            ids = [row[0] for row in rig.db.execute("select noeta.start('noop') from generate_series(1, %s)", [TASKS])]
            since = time.time()
        return TASKS / rig.seconds_to_end(ids, since)

    figures = {}
    for count in (1, 2, 4, 8, 50):
        with rig.workers(count):
            time.sleep(1)
            figures[f"no-op tasks/s, {count} workers"] = median_of(drain)
            figures[f"signal to user code, ms, {count} idle workers"] = rig.wake_ms(100)
    return figures
