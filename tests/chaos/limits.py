"""Stories of schedules, keys, limits and erasure. Each is told by SQL that is safe to repeat, and has its own check."""

import asyncio
import itertools
import json
from collections import Counter
from datetime import datetime, timedelta

from tests.chaos import ledger
from tests.chaos.app import PER, RATE

#: A statement that selects from `first` takes effect once, however often it is sent.
_ONCE = "with first as (insert into sent values (%s) on conflict do nothing returning 1) "
_LIVE = """
select 1 from noeta.tasks
where status <> 'ended' and root_id = any(array(
  select task_id from noeta.find(jsonb_build_object('labels', jsonb_build_object('story', %s::text)))
))
"""
_ROOTS = "select task_id, result from noeta.tasks where labels ->> 'story' = %s and parent_id is null"


class Tale:
    def __init__(self, name, sql, dice):
        self.name, self.sql, self.dice, self.over = name, sql, dice, False

    def options(self, **more):
        return json.dumps({"labels": {"story": self.name}, **more})

    async def start(self, kind, count=1, input=None, **options):
        query = "select noeta.start(%s, %s::jsonb, %s || '-' || n, options => %s::jsonb) from generate_series(1, %s) n"
        await self.sql(query, kind, json.dumps(input), self.name, self.options(**options), count)

    async def run(self):
        await self.tell()
        while await self.sql(_LIVE, self.name):
            await asyncio.sleep(0.4)
        self.over = True


class Timetable(Tale):
    """A schedule for every minute is put back, as if no worker had been up, so that all race for the missed runs."""

    async def tell(self):
        self.missed = self.dice.randint(3, 6)
        await self.sql(
            "select noeta.schedule(%s, 'beat', '* * * * *', options => %s::jsonb)",
            self.name,
            self.options(overlap="allow", catch_up=1000, start_at="2999-01-01T00:00:00Z"),
        )
        [(self.last,)] = await self.sql("select date_trunc('minute', now())")
        self.first = self.last - timedelta(minutes=self.missed - 1)
        put_back = "update noeta._timetable set next_at = %s, due_at = %s from first where name = %s returning 1"
        await self.sql(_ONCE + put_back, self.name, self.first, self.first, self.name)
        while await self.sql("select 1 from noeta._timetable where name = %s and next_at <= %s", self.name, self.last):
            await asyncio.sleep(0.4)
        await self.sql("select noeta.unschedule(name) from noeta.schedules where name = %s", self.name)

    def check(self, db, effects):
        runs = dict(db.execute(_ROOTS, [self.name]).fetchall())
        times = sorted(datetime.fromisoformat(time) for time in runs.values() if time)
        if times != [self.first + timedelta(minutes=n) for n in range(max(self.missed, len(runs)))]:
            yield "exactly_once", f"from {self.first} its runs were for {[str(time) for time in times]}"


class Debouncer(Tale):
    """The gaps between signals are about as long as the task waits, so many meet a task that is ending."""

    async def tell(self):
        self.count = self.dice.randint(10, 25)
        query = "select noeta.signal(noeta.start('debounce', options => %s::jsonb), 'edit', %s::jsonb) from first"
        for n in range(self.count):
            await asyncio.sleep(self.dice.uniform(0, 0.3))
            await self.sql(_ONCE + query, f"{self.name} {n}", self.options(unique_key=self.name), str(n))

    def check(self, db, effects):
        bursts = sorted(result or [] for _, result in db.execute(_ROOTS, [self.name]))
        if list(itertools.chain(*bursts)) != list(range(self.count)):
            yield "seen_once", f"of {self.count} signals, its tasks saw {bursts}"


class Mutex(Tale):
    async def tell(self):
        await self.start("guest", 4, concurrency={"key": self.name, "limit": 1, "hold": True})

    def check(self, db, effects):
        guests = dict(db.execute(_ROOTS, [self.name]).fetchall())
        # By epoch, since a worker that was frozen writes its line late.
        visits = sorted((each["epoch"], each["task_id"]) for each in effects if each["task_id"] in guests)
        turns = Counter(task_id for task_id, _ in itertools.groupby(task_id for _, task_id in visits))
        if max(turns.values(), default=0) != 1:
            yield "within_limit", f"its tasks did not take one turn each: {visits}"


class Throttle(Tale):
    CALLERS = 3 * RATE

    async def tell(self):
        [(self.began,)] = await self.sql("select now()")
        await self.start("caller", self.CALLERS, self.name)

    def check(self, db, effects):
        query = "select at from booked where starts_with(task_id, %s) order by at"
        calls = [(at - self.began).total_seconds() for (at,) in db.execute(query, [f"{self.name}-"])]
        # A fault can delay a call after its turn, so only the count since the start has a bound.
        if len(calls) != self.CALLERS or any(at < n * PER / RATE - 0.1 for n, at in enumerate(calls)):
            yield "within_limit", f"its calls came after {calls} s"


class Timeout(Tale):
    async def tell(self):
        self.seconds = self.dice.choice([0.2, 1, 2])
        await self.start("lookout", input=1, timeout=self.seconds)

    def check(self, db, effects):
        query = """
            select t.outcome, i.item ->> 'reason', i.at >= t.created_at + %s
            from noeta.tasks t join noeta.inbox i using (task_id) where task_id = %s and i.item ->> 'type' = 'Cancel'
        """
        cancels = db.execute(query, [timedelta(seconds=self.seconds), f"{self.name}-1"]).fetchall()
        if cancels != [("cancelled", "timeout", True)]:
            yield "ends", f"it was not cancelled once, when its time was up: {cancels}"


class Purge(Tale):
    """A tree that never rests is purged a few rows at a time."""

    async def tell(self):
        root = f"{self.name}-1"
        await self.start("churn", input=2, context={"owner": root})
        while len(await self.sql("select 1 from noeta.tasks where root_id = %s", root)) < 3:
            await asyncio.sleep(0.2)
        await asyncio.sleep(self.dice.uniform(0, 0.5))
        self.tree = [id for (id,) in await self.sql("select task_id from noeta.tasks where root_id = %s", root)]
        while await self.sql("select noeta.purge(task_id, 20) from noeta.tasks where task_id = %s", root):
            await asyncio.sleep(0.05)

    def check(self, db, effects):
        """`findings` looks for all the trees at once."""
        return ()


TALES = (Timetable, Debouncer, Mutex, Throttle, Timeout, Purge)


def findings(tales, db, folder):
    effects = ledger.read(folder)
    for tale in tales:
        for invariant, detail in tale.check(db, effects) if tale.over else [("ends", "its story never ended")]:
            yield invariant, tale.name, detail

    purged = [f"%{id}%" for tale in tales if isinstance(tale, Purge) and tale.over for id in tale.tree]
    for (table,) in db.execute("select tablename from pg_tables where schemaname = 'noeta'").fetchall():
        query = f"with rows as materialized (select t::text as row from noeta.{table} t) select row from rows"
        for (row,) in db.execute(f"{query} where row like any(%s)", [purged]):
            yield "erased", None, f"{table} still has {row[:200]}"
