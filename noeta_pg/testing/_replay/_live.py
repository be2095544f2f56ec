"""Reads logs from a database, in short read-only transactions. None is open while users' code runs."""

import asyncio
import itertools
import json
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import psycopg
from psycopg.rows import dict_row
from psycopg.types.json import set_json_loads

from noeta_pg import schema
from noeta_pg.client._connections import options
from noeta_pg.testing._replay._logs import Log, Selection
from noeta_pg.workflow._stored import Stored

Row = dict[str, Any]

# No index has just the live tasks, so one statement looks at no more than this many, whether it wants them or not.
_WINDOW = 10_000
# A transaction reads this many tasks. It ends sooner, with the task that it is at, once it has this much text.
_BATCH = 200
_BATCH_CHARACTERS = 8_000_000

_WANTED = """
select max(task_id) as last, array_agg(task_id order by task_id) filter (
  where (status <> 'ended' or kind = any(%(ended)s::text[]))
    and (cardinality(%(kinds)s::text[]) = 0 or kind = any(%(kinds)s))
    and (cardinality(%(queues)s::text[]) = 0 or queue = any(%(queues)s))
) as task_ids
from (select task_id, kind, queue, status from noeta.tasks where task_id > %(after)s order by task_id limit %(most)s) t
"""
_TASKS = """
select task_id, kind, queue, stopped from noeta.tasks
where task_id = any(%s) and (%s or status <> 'ended') order by task_id
"""
_EVENTS = """
select t.task_id, e.seq, e.type, e.data::text
from unnest(%s::text[]) with ordinality t (task_id, place), lateral (
  select e.seq, e.type, e.data from noeta.events e
  where e.task_id = t.task_id and e.seq >= coalesce((
    select r.seq from noeta.events r where r.task_id = t.task_id and r.type = 'TaskRestarted'
    order by r.seq desc limit 1
  ), 1)
  order by e.seq
) e
order by t.place, e.seq
"""


def live_logs(dsn: str, selection: Selection, ended: bool, replayed: Collection[str]) -> Iterator[Log]:
    """Only tasks of the `replayed` kinds come with their events. A task that is named comes even if it has ended."""
    with psycopg.connect(dsn, row_factory=dict_row, **options(dsn)) as conn:
        conn.read_only, conn.isolation_level = True, psycopg.IsolationLevel.REPEATABLE_READ
        set_json_loads(lambda text: text if isinstance(text, str) else text.decode(), conn)
        try:
            named = sorted(selection.task_ids)
            for window in [named] if named else _windows(conn, selection, list(replayed) if ended else []):
                left = deque(window)
                while left:
                    with conn.transaction():
                        lines = _batch(conn, left, ended or bool(named), replayed)
                    yield from filter(selection.has, map(Log, lines))
        except (psycopg.errors.UndefinedTable, psycopg.errors.InsufficientPrivilege):
            # Not sooner: before a deploy, the schema may be older than a worker of this release would accept.
            with psycopg.connect(dsn, **options(dsn)) as plain:
                plain.read_only = True
                schema.check(plain)
            raise


def _windows(conn: psycopg.Connection[Row], selection: Selection, ended: list[str]) -> Iterator[list[str]]:
    """`ended` has the kinds whose ended tasks are wanted too."""
    filters = {"kinds": list(selection.kinds), "queues": list(selection.queues), "ended": ended, "most": _WINDOW}
    after = ""
    while after is not None:
        with conn.transaction():
            [window] = conn.execute(_WANTED, {**filters, "after": after})
        yield window["task_ids"] or []
        after = window["last"]


def _batch(conn: psycopg.Connection[Row], left: deque[str], ended: bool, replayed: Collection[str]) -> list[str]:
    """Return the lines of the first tasks that are `left`, and take those off."""
    task_ids = [left.popleft() for _ in range(min(_BATCH, len(left)))]
    tasks = {task["task_id"]: task for task in conn.execute(_TASKS, [task_ids, ended])}
    lines = [_line(conn, tasks.pop(task["task_id"]), []) for task in [*tasks.values()] if task["kind"] not in replayed]
    size = 0
    with conn.cursor("events") as cursor:
        cursor.execute(_EVENTS, [list(tasks)])
        for task_id, events in itertools.groupby(cursor, lambda event: event["task_id"]):
            lines.append(_line(conn, tasks.pop(task_id), list(events)))
            if (size := size + len(lines[-1])) > _BATCH_CHARACTERS:
                left.extendleft(reversed(tasks))
                break
    return lines


def _line(conn: psycopg.Connection[Row], task: Row, events: list[Row]) -> str:
    async def read(query: str, arguments: Sequence[Any]) -> list[Row]:
        return conn.execute(query, arguments).fetchall()

    unread: list[Any] = []
    if events and events[0]["type"] == "TaskRestarted" and (spans := json.loads(events[0]["data"]).get("unread")):
        unread = asyncio.run(Stored(task["task_id"], read).unread(spans))  # Texts: this connection parses no JSON.
    logged = (
        f'{{"seq": {each["seq"]}, "type": {json.dumps(each["type"])}, "data": {each["data"]}}}' for each in events
    )
    return f'{json.dumps(task)[:-1]}, "events": [{", ".join(logged)}], "unread": [{", ".join(unread)}]}}'
