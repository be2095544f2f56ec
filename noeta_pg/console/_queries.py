"""The API's reads, as plans for the client to run. Each returns JSON text."""

import json
from collections.abc import Mapping
from dataclasses import fields
from datetime import datetime
from typing import Any, NamedTuple

from noeta_pg.client import Request, Task, _filters
from noeta_pg.client._arguments import text
from noeta_pg.client._filters import IN_TREE
from noeta_pg.client._plan import Plan, Query, Row
from noeta_pg.client._reads import no_such_task
from noeta_pg.console._shapes import TaskSummary
from noeta_pg.errors import InvalidArgument

SUMMARY = ", ".join(TaskSummary.model_fields)
TASK, REQUEST = (", ".join(field.name for field in fields(record)) for record in (Task, Request))

_SEARCH = "(task_id ilike %(search)s or kind ilike %(search)s or nullif(labels, '{}')::text ilike %(search)s)"

# Most filters are met by recent tasks, which an index finds. One pass over all tasks finds the rest, and is many times
# quicker than going on by that index, as the planner would.
_RECENT = 5000
_AMONG_RECENT = f"""
select {SUMMARY} from (
  select task_id as id from noeta.events where type = 'TaskCreated' and at <= %(at)s::timestamptz
  order by at desc, task_id desc limit {_RECENT}
) recent, lateral (select * from noeta.tasks where task_id = recent.id and {{where}} offset 0) task
limit %(limit)s
"""
_AMONG_ALL = f"select {SUMMARY} from noeta.tasks where {{where}} order by created_at desc, task_id desc limit %(limit)s"

_LOG = """
select t.status = 'ended' as ended, t.seq as last_seq, e.seq, to_json(e)::text as json
from noeta.tasks t left join lateral (
  select task_id, seq, type, data, epoch, at from noeta.events
  where task_id = t.task_id and seq > %s::bigint order by seq limit %s
) e on true
where t.task_id = %s order by e.seq
"""
_TRANSCRIPT = """
select
  json_build_object(
    'entries', coalesce(to_json(array_agg(entry) filter (where seq is not null)), '[]'),
    'live', coalesce(string_agg(text, '') filter (where seq is null), '')
  )::text as json,
  max(seq) as last_seq, coalesce(string_agg(text, '') filter (where seq is null), '') as live,
  exists (select from noeta.tasks where task_id = %s and status = 'ended') as ended
from noeta.transcript(%s, %s::bigint) entry
"""


class Log(NamedTuple):
    events: list[tuple[int, str]]
    #: The task has ended, and no event follows these.
    complete: bool


class Transcript(NamedTuple):
    json: str
    last_seq: int | None
    live: str
    ended: bool


def task(task_id: str) -> Plan[str]:
    rows = yield Query(
        f"select to_json(t)::text as json from (select {TASK} from noeta.tasks where task_id = %s) t",
        [text("task_id", task_id)],
    )
    if not rows:
        raise no_such_task(task_id)
    return str(rows[0]["json"])


def tasks(filters: Mapping[str, Any], cursor: str | None, limit: int) -> Plan[str]:
    asked = {name: value for name, value in filters.items() if value not in (None, "")}
    search = text("search", asked.pop("search", None))
    given = _filters.checked(asked | {"labels": _labels(asked.get("labels", "{}"))})
    conditions = ["(created_at, task_id) < (%(at)s::timestamptz, %(id)s)", *_filters.conditions(given)]
    if search is not None:
        literal = search.strip().replace("\\", r"\\").replace("%", r"\%").replace("_", r"\_")
        given["search"] = f"%{literal}%"
        conditions.append(_SEARCH)
    where = " and ".join(conditions)
    arguments = {**given, **_position(cursor), "limit": limit + 1}

    has_an_index = given.get("stopped") or given.get("status") == "ready" or "parent_id" in given or "tree" in given
    for source in [_AMONG_ALL] if has_an_index else [_AMONG_RECENT, _AMONG_ALL]:
        rows = yield Query(
            "select to_json(t)::text as json, created_at, task_id"
            f" from ({source.replace('{where}', where)}) t order by created_at desc, task_id desc",
            arguments,
        )
        if len(rows) > limit:
            break
    following = f'"{_cursor(rows[limit - 1])}"' if len(rows) > limit else "null"
    return f'{{"tasks":[{",".join(row["json"] for row in rows[:limit])}],"next":{following}}}'


def _labels(given: str) -> Any:
    try:
        return json.loads(given)
    except (ValueError, RecursionError):
        raise InvalidArgument('labels must be a JSON object, such as {"customer": "acme"}') from None


def _cursor(row: Row) -> str:
    return f"{row['created_at'].isoformat()}_{row['task_id']}".encode().hex()


def _position(cursor: str | None) -> dict[str, Any]:
    if not cursor:
        return {"at": "infinity", "id": ""}
    try:
        at, task_id = bytes.fromhex(cursor).decode().split("_", 1)
        return {"at": datetime.fromisoformat(at), "id": text("cursor", task_id)}
    except ValueError:
        raise InvalidArgument("cursor must be the `next` of an earlier page") from None


def requests(task_id: str | None, tree: str | None, limit: int) -> Plan[str]:
    filters = {"task_id = %s": text("task_id", task_id), IN_TREE: text("tree", tree)}
    given = {condition: value for condition, value in filters.items() if value is not None}
    source = f"select {REQUEST} from noeta.requests where {' and '.join(given) or 'true'}"
    [row] = yield Query(
        f"select {as_list(f'{source} order by opened_at, task_id, request_id limit %s')}::text as json",
        [*given.values(), limit],
    )
    return str(row["json"])


def log(task_id: str, after_seq: int, limit: int) -> Plan[Log]:
    rows = yield Query(_LOG, [after_seq, limit, text("task_id", task_id)])
    if not rows:
        raise no_such_task(task_id)
    events = [(row["seq"], row["json"]) for row in rows if row["seq"]]
    return Log(events, rows[0]["ended"] and rows[0]["last_seq"] <= (rows[-1]["seq"] or after_seq))


def transcript(task_id: str, after_seq: int) -> Plan[Transcript]:
    [row] = yield Query(_TRANSCRIPT, [text("task_id", task_id)] * 2 + [after_seq])
    return Transcript(**row)


def as_list(query: str) -> str:
    """An expression for a query's rows as a JSON array."""
    return f"(select coalesce(json_agg(listed), '[]') from ({query}) listed)"
