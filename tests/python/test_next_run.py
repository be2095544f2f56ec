"""`next_run`, against cronsim, which the agent's plugin runs on. NOETA_EFFORT=50 tries fifty times as many cases."""

import os
import random
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

from noeta_pg.agent.plugins._schedule import next_run

CASES = 400 * int(os.environ.get("NOETA_EFFORT", "1"))
ZONES = ["UTC", "America/New_York", "Europe/Dublin", "America/Havana", "America/Santiago", "America/Nuuk"]
ZONES += ["Africa/Cairo", "Asia/Kathmandu", "Antarctica/Troll", "Pacific/Auckland"]
NEXT = """
select run, noeta._nearest_run(noeta._read_cron(cron), zone, run, false) as same,
  noeta._nearest_run(noeta._read_cron(cron), zone, run - interval '1 s', false) as before
from unnest(%s::text[], %s::text[], %s::timestamptz[]) c (cron, zone, after), noeta.next_run(cron, zone, after) run
"""


def field(dice, low, high, *special):
    def term():
        first, last = sorted(dice.choices(range(low, high + 1), k=2))
        step = dice.randint(1, high // 2)
        return dice.choice(
            [first, f"{first}-{last}", f"{first}-{last}/{step}", f"{first}/{step}", f"*/{step}", *special]
        )

    return "*" if dice.random() < 0.3 else ",".join(str(term()) for _ in range(dice.choice([1, 1, 2, 3])))


def changes(zone):
    def steps(start, step, count):
        moments = [(start + step * n).astimezone(ZoneInfo(zone)) for n in range(count + 1)]
        return [old.astimezone(UTC) for old, new in pairwise(moments) if old.utcoffset() != new.utcoffset()]

    year, hour = datetime(2024, 1, 1, tzinfo=UTC), timedelta(hours=1)
    return [at + hour for day in steps(year, 24 * hour, 366) for at in steps(day, hour, 24)] or [year]


def disagreements(db, cases):
    db.execute("set plan_cache_mode = force_generic_plan; set jit = off")  # As in a public function.
    rows = db.execute(NEXT, list(map(list, zip(*cases, strict=True))))
    for case, row in zip(cases, rows, strict=True):
        run = row["run"] and row["run"].astimezone(UTC)
        # Going back, as catching up does, finds the same runs.
        if run != next_run(*case) or row["same"] != row["run"] or (row["before"] or case[2]) > case[2]:
            yield case, row, next_run(*case)


def test_it_agrees_with_cronsim_on_any_day_and_as_clocks_change(db):
    dice, cases = random.Random(0), []
    moments = {zone: changes(zone) for zone in ZONES}
    for _ in range(CASES):
        zone = dice.choice(ZONES)
        fields, reach = [field(dice, 0, 59), field(dice, 0, 23, 0, 1, 2, 3, 23), "* * *"], dice.choice([2, 26])
        if dice.random() < 0.4:
            days = field(dice, 1, 29, "L", "LW"), field(dice, 1, 12, "feb"), field(dice, 0, 7, "MON-fri", "5L", "0#5")
            fields[2], reach = " ".join(days), 4000
        after = dice.choice(moments[zone]) + timedelta(seconds=dice.randint(-reach * 120, reach * 60) * 30)
        cases.append((" ".join(fields), zone, after))
    assert list(disagreements(db, cases)) == []


def test_the_plugin_reads_the_same_spellings(db):
    spellings = ["@hourly", "@Daily", "@midnight", "@weekly", "@monthly", "@yearly", "@annually", "0 0 15, 20 March ?"]
    spellings += [' "0\t9  * * Saturday-Sunday"\r\n', "0\u00a00 * * wed\u2013thurs", "0 0 * * 5-0", "0 0 * * 0-0"]
    after = datetime(2030, 1, 1, tzinfo=UTC)
    assert list(disagreements(db, [(cron, "Europe/Paris", after) for cron in spellings])) == []
