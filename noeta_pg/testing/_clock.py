"""A clock for a throwaway database that stands still until it is moved."""

from datetime import UTC, datetime, timedelta
from typing import Any

import psycopg

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

# A sequence, because every connection sees it move at once. Each reading adds a microsecond, so that whatever is
# sorted by time keeps the order in which it happened.
_REPLACE = """
create sequence noeta._test_clock;
create or replace function noeta._now() returns timestamptz language sql volatile as $$
  select timestamptz 'epoch' + pg_catalog.nextval('noeta._test_clock') * interval '1 microsecond'
$$;
"""
_MOVE = "select setval('noeta._test_clock', greatest(nextval('noeta._test_clock'), %s))"


class Clock:
    def __init__(self, conn: psycopg.Connection[Any]) -> None:
        self._conn = conn
        self.now = datetime.now(UTC)
        conn.execute(_REPLACE)
        self.move_to(self.now)

    def move_to(self, moment: datetime) -> None:
        # Ours first: a task that the database's move wakes must not set its next timer by the old time.
        self.now = max(self.now, moment.astimezone(UTC))
        self._conn.execute(_MOVE, [(self.now - _EPOCH) // timedelta(microseconds=1)])
