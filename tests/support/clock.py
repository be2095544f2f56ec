"""Sets a database's clock to another time, where it runs on. The workers' clocks stay as they are."""

from datetime import timedelta

_REPLACE = """
create table noeta._shift as select interval '0' as by;
create sequence noeta._readings;
create or replace function noeta._now() returns timestamptz language sql volatile as $$
  select clock_timestamp() + by from noeta._shift where nextval('noeta._readings') > 0
$$;
"""
_TELL_HOLDERS = "select pg_notify(noeta.worker_channel(holder), task_id) from noeta.tasks where holder is not null"


class ShiftedClock:
    """A jump is like downtime: leases lapse, and timers fall due, all at once."""

    def __init__(self, db):
        self._db = db
        db.execute(_REPLACE)

    def jump(self, **by):
        self._db.execute("update noeta._shift set by = by + %s * interval '1 s'", [timedelta(**by).total_seconds()])
        with self._db.transaction():  # The holders hear of it now, rather than at their next renewal.
            self._db.execute(_TELL_HOLDERS)
            self._db.execute("select noeta.sweep()")

    def jump_to(self, moment):
        self.jump(seconds=(moment - self.now()).total_seconds())

    def now(self):
        return self._db.execute("select noeta._now() as now").fetchone()["now"]

    def readings(self):
        """How often the kernel has read the time, which each claim, renewal and append does."""
        return self._db.execute("select last_value from noeta._readings").fetchone()["last_value"]
