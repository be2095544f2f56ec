"""Tales of keys, limits and timeouts."""

import itertools
from collections import Counter
from datetime import timedelta

from tests.chaos.tales.tale import Tale, persist

#: The throttle's limit.
RATE, PER = 2, 1


class Debouncer(Tale):
    """The gaps between signals are about as long as the task waits, so many meet a task that is ending."""

    verbs = ("start with a unique_key",)

    async def tell(self):
        self.count = self.dice.randint(10, 25)
        options = {"labels": self.labels, "unique_key": self.name}
        for n in range(self.count):

            async def edit(client, _, n=n):
                await client.signal(await client.start("debounce", options=options), "edit", n)

            await self.dawdle(0.3)
            await self.once(edit)
            self.did.update(self.verbs)

    def check(self, db, evidence):
        bursts = sorted(result or [] for result in self.results(db).values())
        if list(itertools.chain(*bursts)) != list(range(self.count)):
            yield "seen_once", f"of {self.count} signals, its tasks saw {bursts}"


class Mutex(Tale):
    verbs = ("start with a held concurrency key",)

    async def tell(self):
        self.guests = await self.start("guest", 4, concurrency={"key": self.name, "limit": 1, "hold": True})
        self.did.update(self.verbs * 4)

    def check(self, db, evidence):
        # By epoch, since a worker that was frozen writes its line late.
        visits = sorted((each["epoch"], guest) for guest in self.guests for each in evidence.effects[guest])
        turns = Counter(task_id for task_id, _ in itertools.groupby(task_id for _, task_id in visits))
        if max(turns.values(), default=0) != 1:
            yield "within_limit", f"its tasks did not take one turn each: {visits}"


class Throttle(Tale):
    verbs = ("throttle",)
    CALLERS = 3 * RATE

    async def tell(self):
        self.began = await self.begin()
        self.callers = await self.start("caller", self.CALLERS, self.name)
        self.did["throttle"] += self.CALLERS

    async def begin(self):
        [(now,)] = await self.sql("select now()")
        return now

    def check(self, db, evidence):
        query = "select at from booked where task_id = any(%s) order by at"
        calls = [(at - self.began).total_seconds() for (at,) in db.execute(query, [self.callers])]
        # A fault can delay a call after its turn, so only the count since the start has a bound.
        if len(calls) != self.CALLERS or any(at < n * PER / RATE - 0.1 for n, at in enumerate(calls)):
            yield "within_limit", f"its calls came after {calls} s"


class Embargo(Throttle):
    """The throttle is paused, so the count of calls starts from the pause's end."""

    verbs = ("pause_throttle",)

    async def begin(self):
        until = await super().begin() + timedelta(seconds=self.dice.uniform(2, 4))
        await persist(self.client.pause_throttle, self.name, until)
        self.did.update(self.verbs)
        return until


class Timeout(Tale):
    verbs = ("start with a timeout",)

    async def tell(self):
        self.seconds = self.dice.choice([0.2, 1, 2])
        [self.task_id] = await self.start("lookout", input=1, timeout=self.seconds)
        self.did.update(self.verbs)

    def check(self, db, evidence):
        query = """
            select t.outcome, i.item ->> 'reason', i.at >= t.created_at + %s from noeta.tasks t, noeta.inbox i
            where t.task_id = %s and i.task_id = %s and i.item ->> 'type' = 'Cancel'
        """
        cancels = db.execute(query, [timedelta(seconds=self.seconds), self.task_id, self.task_id]).fetchall()
        if cancels != [("cancelled", "timeout", True)]:
            yield "ends", f"it was not cancelled once, when its time was up: {cancels}"


TALES = (Debouncer, Mutex, Throttle, Embargo, Timeout)
