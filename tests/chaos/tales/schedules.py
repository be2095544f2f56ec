"""Tales of schedules. Each puts one back, as if no worker had been up, so that all race for its missed runs."""

from datetime import datetime, timedelta

from tests.chaos.tales.tale import Tale, persist

_PUT_BACK = "update noeta._timetable set next_at = %(at)s, due_at = %(at)s where name = %(name)s"
_OWES = "select from noeta._timetable where name = %s and next_at <= %s"


async def put_back(tale, minutes):
    """Make a schedule for every minute, and return the first and the last of the times that it has missed."""
    options = {"labels": tale.labels, "overlap": "allow", "catch_up": 1000, "start_at": "2999-01-01T00:00:00Z"}
    await persist(tale.client.schedule, tale.name, "beat", "* * * * *", options=options)
    [(last,)] = await tale.sql("select date_trunc('minute', now())")
    first = last - timedelta(minutes=minutes - 1)
    await tale.once(lambda _, conn: conn.execute(_PUT_BACK, {"at": first, "name": tale.name}))
    return first, last


class Timetable(Tale):
    verbs = ("schedule", "tick", "unschedule")

    async def tell(self):
        self.missed = self.dice.randint(3, 6)
        self.first, last = await put_back(self, self.missed)
        await self.sql("select noeta.tick()")
        await self.until(self.sql, _OWES, self.name, last, meets=lambda owes: not owes)
        self.expect("acknowledged", "unschedule said", await self.once(lambda c, _: c.unschedule(self.name)), True)
        self.did.update(self.verbs)

    def check(self, db, evidence):
        runs = self.results(db)
        times = sorted(datetime.fromisoformat(time) for time in runs.values() if time)
        if times != [self.first + timedelta(minutes=n) for n in range(max(self.missed, len(runs)))]:
            yield "exactly_once", f"from {self.first} its runs were for {[str(time) for time in times]}"


class Holiday(Tale):
    """A pause races with the workers. From its receipt on, the only runs are those that are ordered."""

    verbs = ("pause_schedule", "run_schedule")

    async def tell(self):
        await put_back(self, 4)
        await self.dawdle(0.05)
        for name in (self.name, "declared"):
            await persist(self.client.pause_schedule, name)
        self.runs = await self.roots()

        for _ in range(self.dice.randint(1, 3)):
            await self.dawdle(0.5)
            self.runs.add(await self.once(lambda client, _: client.run_schedule(self.name)))
            self.did["run_schedule"] += 1
        await persist(self.client.pause_schedule, self.name, False)
        self.did["pause_schedule"] += 3
        await self.dawdle(1)
        await persist(self.client.unschedule, self.name)

    def check(self, db, evidence):
        runs = self.results(db)
        if runs.keys() != self.runs or len(set(runs.values()) - {None}) != len(runs):
            yield "exactly_once", f"its runs were {runs}, and not one for each of {self.runs}"
        if db.execute("select paused from noeta.schedules where name = 'declared'").fetchall() != [(True,)]:
            yield "acknowledged", "a worker that declared a schedule undid its pause"


TALES = (Timetable, Holiday)
