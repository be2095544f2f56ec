"""The plans that read the kernel's views."""

from collections.abc import Mapping
from dataclasses import fields
from datetime import datetime
from typing import Any

from noeta_pg._json import Json
from noeta_pg.client import _filters
from noeta_pg.client._arguments import HasKind, count, text
from noeta_pg.client._filters import IN_TREE, Filters
from noeta_pg.client._plan import Plan, Query, noting_padding
from noeta_pg.client._records import LogEvent, Request, Task, TranscriptEntry
from noeta_pg.errors import NoSuchTask

_TASK, _REQUEST = (", ".join(field.name for field in fields(record)) for record in (Task, Request))

# One statement, so that the task's state and its events are of the same moment.
_LOG = """
select t.task_id, e.seq, e.type, e.data, e.epoch, e.at, case when t.status = 'ended' then t.seq end as last_seq
from noeta.tasks t left join lateral (
  select seq, type, data, epoch, at from noeta.events
  where task_id = t.task_id and seq > %s::bigint order by seq limit %s::bigint
) e on true
where t.task_id = %s
order by e.seq
"""


def task(task_id: str) -> Plan[Task]:
    """Return a task, or raise NoSuchTask."""
    rows = yield Query(f"select {_TASK} from noeta.tasks where task_id = %s", [text("task_id", task_id)])
    if not rows:
        raise no_such_task(task_id)
    return Task(**rows[0])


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
    limit: int | None = 100,
) -> Plan[list[Task]]:
    """Return the newest tasks that match every filter given.

    `tree` is a task's id: that task and its descendants. `step` is the step in which a task failed. `since` is the
    earliest time at which it ended or, if it is alive, was started.
    """
    filters = Filters(status=status, outcome=outcome, kind=kind, queue=queue, stopped=stopped, labels=labels)
    given = _filters.checked(filters | Filters(parent_id=parent_id, tree=tree, step=step, since=since))
    where = " and ".join(_filters.conditions(given)) or "true"
    rows = yield Query(
        f"select {_TASK} from noeta.tasks where {where} order by created_at desc, task_id limit %(limit)s::bigint",
        {**given, "limit": _limit(limit)},
    )
    return [Task(**row) for row in rows]


def requests(task_id: str | None = None, *, tree: str | None = None, limit: int | None = None) -> Plan[list[Request]]:
    """Return the open requests, oldest first: all, one task's, or with `tree` those of a task and its descendants."""
    filters = {"task_id = %s": text("task_id", task_id), IN_TREE: text("tree", tree)}
    rows = yield _select(f"{_REQUEST} from noeta.requests", filters, "opened_at, task_id, request_id", limit)
    return [Request(**row) for row in rows]


def events(task_id: str, after_seq: int = 0, *, limit: int | None = None) -> Plan[list[LogEvent]]:
    """Return a task's log after a seq, or raise NoSuchTask."""
    found, _ = yield from log(task_id, after_seq, limit)
    return found


def log(task_id: str, after_seq: int, limit: int | None) -> Plan[tuple[list[LogEvent], int | None]]:
    """Return events and, if the task has ended, the seq of its last."""
    rows = yield Query(_LOG, [count("after_seq", after_seq), _limit(limit), text("task_id", task_id)])
    if not rows:
        raise no_such_task(task_id)
    found = [LogEvent(r["task_id"], r["seq"], r["type"], r["data"], r["epoch"], r["at"]) for r in rows if r["seq"]]
    return found, rows[0]["last_seq"]


def transcript(task_id: str, after_seq: int = 0) -> Plan[list[TranscriptEntry]]:
    """Return an agent's conversation after a seq, and last the reply that is streaming, if one is."""
    rows = yield Query(
        "select seq, role, text, data, at from noeta.transcript(%s, %s::bigint)",
        [text("task_id", task_id), count("after_seq", after_seq)],
    )
    return [TranscriptEntry(**row) for row in rows]


def usage(task_id: str) -> Plan[dict[str, int]]:
    """Return the model requests and tokens that a task and its descendants have spent."""
    [row] = yield Query("select noeta.usage(%s) as spent", [text("task_id", task_id)])
    spent: dict[str, int] = row["spent"]
    return spent


def no_such_task(task_id: str) -> NoSuchTask:
    return NoSuchTask(noting_padding(f"task {task_id}: no such task"))


def _select(source: str, filters: Mapping[str, Any], order: str, limit: int | None) -> Query:
    given = {condition: value for condition, value in filters.items() if value is not None}
    where = " and ".join(given) or "true"
    return Query(f"select {source} where {where} order by {order} limit %s::bigint", [*given.values(), _limit(limit)])


def _limit(limit: int | None) -> int | None:
    return None if limit is None else count("limit", limit)
