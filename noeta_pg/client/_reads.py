"""The plans that read tasks, for the clients, the command line and the HTTP API.

Those that return rows take the columns to select from `t`, since the API has Postgres write its JSON.
"""

from collections.abc import Mapping
from dataclasses import fields
from datetime import datetime
from typing import Any, Unpack
from uuid import UUID

from noeta_pg._json import Json
from noeta_pg.client import _filters
from noeta_pg.client._arguments import HasKind, count, flag, jsonb, moment, text
from noeta_pg.client._filters import IN_TREE, Filters
from noeta_pg.client._plan import Plan, Query, Row, noting_padding
from noeta_pg.client._records import LogEvent, Request, Task, TaskPage, TranscriptEntry
from noeta_pg.errors import InvalidArgument, NoSuchTask

TASK, REQUEST, EVENT, ENTRY = (
    ", ".join(f"t.{f.name}" for f in fields(record)) for record in (Task, Request, LogEvent, TranscriptEntry)
)

_FIND = """
select {columns}, f.cursor from noeta.find(%s::jsonb, %s, %s::bigint, %s) with ordinality f,
lateral (select * from noeta.tasks where task_id = f.task_id offset 0) t
order by f.ordinality
"""

# One statement, so that the task's state and its events are of the same moment.
# Once the views are security barriers, a limit alone would sort all the rest of the log. So the seqs are bounded too,
# unless the one gap that a log can have, after its first event, lies ahead. The bound is worked out apart, since a
# condition with a subquery does not pass a barrier.
_LOG = """
select {columns}, case when task.status = 'ended' then task.seq end as last_seq
from noeta.tasks task cross join lateral (
  select coalesce((
    select greatest(%(after)s::bigint, 0) + least(%(limit)s::bigint, task.seq) from noeta.events
    where task_id = task.task_id and seq = greatest(least(%(after)s::bigint, task.seq) + 1, 2)
  ), task.seq) as through_seq
  offset 0
) bound left join lateral (
  select * from noeta.events where task_id = task.task_id and seq > %(after)s::bigint and seq <= bound.through_seq
  order by seq limit %(limit)s::bigint
) t on true
where task.task_id = %(task_id)s
order by t.seq
"""


def task(task_id: str) -> Plan[Task]:
    """Return a task, or raise NoSuchTask."""
    return Task(**(yield from task_row(TASK, task_id)))


def task_row(columns: str, task_id: str) -> Plan[Row]:
    rows = yield Query(f"select {columns} from noeta.tasks t where t.task_id = %s", [text("task_id", task_id)])
    if not rows:
        raise no_such_task(task_id)
    return rows[0]


def tasks(
    *,
    status: str | None = None,
    outcome: str | None = None,
    kind: str | HasKind | None = None,
    queue: str | None = None,
    stopped: bool | None = None,
    labels: Mapping[str, Json] | None = None,
    parent_id: str | None = None,
    tree: str | None = None,
    step: str | None = None,
    since: datetime | None = None,
    search: str | None = None,
    tenant: str | None = None,
    active_since: datetime | None = None,
    active_before: datetime | None = None,
    limit: int | None = 100,
) -> Plan[list[Task]]:
    """Return the newest tasks that match every filter given.

    `tree` is a task's id: that task and its descendants. `step` is the step in which a task failed. `since` is the
    earliest time at which it ended or, if it is alive, was started.
    """
    filters = Filters(status=status, outcome=outcome, kind=kind, queue=queue, stopped=stopped, labels=labels)
    filters |= Filters(parent_id=parent_id, tree=tree, step=step, since=since, search=search, tenant=tenant)
    filters |= Filters(active_since=active_since, active_before=active_before)
    rows = yield _find(TASK, filters, None, _limit(limit), "created_at")
    return [_found(row) for row in rows]


def find(*, after: str | None = None, limit: int = 100, **filters: Unpack[Filters]) -> Plan[TaskPage]:
    """Return a page of the tasks that match the filters of `tasks`, the most recently active first."""
    rows, following = yield from page(TASK, filters, after, limit, "active_at")
    return TaskPage([_found(row) for row in rows], following)


def page(
    columns: str, filters: Mapping[str, Any], after: str | None, limit: int, order_by: str
) -> Plan[tuple[list[Row], str | None]]:
    """Return rows and, if more follow, the cursor for those."""
    if not 1 <= count("limit", limit) < 2**62:
        raise InvalidArgument(f"limit must be from 1 to 2^62 - 1, not {limit}")
    rows = yield _find(columns, filters, text("after", after) or None, limit + 1, order_by)
    return rows[:limit], rows[limit - 1]["cursor"] if len(rows) > limit else None


def _find(columns: str, filters: Mapping[str, Any], after: str | None, limit: int | None, order_by: str) -> Query:
    return Query(_FIND.format(columns=columns), [_filters.as_json(filters), after, limit, order_by])


def _found(row: Row) -> Task:
    del row["cursor"]
    return Task(**row)


def requests(task_id: str | None = None, *, tree: str | None = None, limit: int | None = None) -> Plan[list[Request]]:
    """Return the open requests, oldest first: all, one task's, or with `tree` those of a task and its descendants."""
    return [Request(**row) for row in (yield from request_rows(REQUEST, task_id, tree, limit))]


def request_rows(columns: str, task_id: str | None, tree: str | None, limit: int | None) -> Plan[list[Row]]:
    filters = {"task_id = %s": text("task_id", task_id), IN_TREE: text("tree", tree)}
    return (yield _select(f"{columns} from noeta.requests t", filters, "opened_at, task_id, request_id", limit))


def events(task_id: str, after_seq: int = 0, *, limit: int | None = None) -> Plan[list[LogEvent]]:
    """Return a task's log after a seq, or raise NoSuchTask."""
    found, _ = yield from log(task_id, after_seq, limit)
    return found


def log(task_id: str, after_seq: int, limit: int | None) -> Plan[tuple[list[LogEvent], int | None]]:
    """Return events and, if the task has ended, the seq of its last."""
    rows, last_seq = yield from log_rows(EVENT, task_id, after_seq, limit)
    return [LogEvent(r["task_id"], r["seq"], r["type"], r["data"], r["epoch"], r["at"]) for r in rows], last_seq


def log_rows(columns: str, task_id: str, after_seq: int, limit: int | None) -> Plan[tuple[list[Row], int | None]]:
    """As `log`. The columns must include `seq`."""
    arguments = {"after": count("after_seq", after_seq), "limit": _limit(limit), "task_id": text("task_id", task_id)}
    rows = yield Query(_LOG.format(columns=columns), arguments)
    if not rows:
        raise no_such_task(task_id)
    return [row for row in rows if row["seq"]], rows[0]["last_seq"]


def transcript(
    task_id: str,
    after_seq: int = 0,
    *,
    before_seq: int | None = None,
    limit: int | None = None,
    last: int | None = None,
    pending: bool = False,
) -> Plan[list[TranscriptEntry]]:
    """Return an agent's conversation after a seq, and last the reply that is streaming, if one is.

    For a page, `limit` takes the first entries and `last` the last, of those before `before_seq`. With `pending`, the
    last entry is always a "live" one, whose data has the thinking, queued messages, open requests and retry wait.
    """
    options = transcript_options(before_seq, limit, last, pending)
    return [TranscriptEntry(**row) for row in (yield from transcript_rows(ENTRY, task_id, after_seq, options))]


def transcript_options(before_seq: int | None, limit: int | None, last: int | None, pending: bool) -> dict[str, Json]:
    bounds = {"before_seq": before_seq, "limit": limit, "last": last}
    options: dict[str, Json] = {name: count(name, value) for name, value in bounds.items() if value is not None}
    return options | {"pending": True} if flag("pending", pending) else options


def transcript_rows(columns: str, task_id: str, after_seq: int, options: dict[str, Json]) -> Plan[list[Row]]:
    place = [text("task_id", task_id), count("after_seq", after_seq)]
    if not options:
        return (yield Query(f"select {columns} from noeta.transcript(%s, %s::bigint) t", place))
    paged = f"select {columns} from noeta.transcript(%s, %s::bigint, %s::jsonb) t"
    return (yield Query(paged, [*place, jsonb("the options", options)]))


def usage(task_id: str) -> Plan[dict[str, int]]:
    """Return the model requests and tokens that a task and its descendants have spent."""
    [row] = yield Query("select noeta.usage(%s) as spent", [text("task_id", task_id)])
    spent: dict[str, int] = row["spent"]
    return spent


def spent(
    *, root_id: str | None = None, tenant: str | UUID | None = None, since: datetime | None = None
) -> Plan[dict[str, Any]]:
    """Return the `tokens` and the `cost`, in US dollars, of the model calls of one tree or of one tenant.

    `since` is rounded down to the start of its day in UTC.
    """
    arguments = text("root_id", root_id), text("tenant", tenant), None if since is None else moment("since", since)
    [row] = yield Query("select noeta.spent(%s, %s, %s::timestamptz) as spent", arguments, prepare=True)
    total: dict[str, Any] = row["spent"]
    return total


def no_such_task(task_id: str) -> NoSuchTask:
    return NoSuchTask(noting_padding(f"task {task_id}: no such task"))


def _select(source: str, filters: Mapping[str, Any], order: str, limit: int | None) -> Query:
    given = {condition: value for condition, value in filters.items() if value is not None}
    where = " and ".join(given) or "true"
    return Query(f"select {source} where {where} order by {order} limit %s::bigint", [*given.values(), _limit(limit)])


def _limit(limit: int | None) -> int | None:
    return None if limit is None else count("limit", limit)
