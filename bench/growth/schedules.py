"""Claims beside 100,000 schedules, and how fast their runs start when all fall due at once."""

import time

from bench.growth.rig import median_of


def schedules(rig, count=100_000, calls=1000):
    def claim_us():
        rig.start("noop", calls)
        since = time.perf_counter()
        for _ in range(calls):
            rig.value("select count(*) from noeta.claim('w', lease => '1 day')")
        return (time.perf_counter() - since) / calls * 1e6

    figures = {"a claim, µs, with no schedule": median_of(claim_us)}
    since = time.perf_counter()
    rig.value("select count(noeta.schedule('s' || n, 'noop', '@yearly')) from generate_series(1, %s) n", count)
    figures["schedules set a second"] = count / (time.perf_counter() - since)
    figures[f"a claim, µs, beside {count:,} schedules"] = median_of(claim_us)

    rig.db.execute("update noeta._timetable set next_at = date_trunc('year', now(), 'UTC'), due_at = now()")
    since = time.perf_counter()
    while rig.value("select noeta.tick()"):
        pass
    figures["runs started a second, by one caller"] = count / (time.perf_counter() - since)
    return figures
