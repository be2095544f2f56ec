"""What the console's own pages read. These routes are no part of the API, and change with the pages."""

import contextlib
from collections.abc import AsyncIterator
from datetime import datetime
from typing import Any

from fastapi import APIRouter, Request
from sse_starlette import EventSourceResponse

from noeta_pg.client._arguments import text
from noeta_pg.client._filters import IN_TREE
from noeta_pg.client._reads import no_such_task
from noeta_pg.console._context import Console, JsonText
from noeta_pg.console._queries import SUMMARY, as_list
from noeta_pg.console._reading import Seq

router = APIRouter()

_CARDS = 100
_ROWS = 100


# These reads are repeated, so they leave out what may be megabytes long. A page asks the API for that, once.
_IS_SMALL = "pg_column_size(detail) < 2000"
_REQUEST = f"""
task_id, request_id, kind, until, opened_at as since,
case when {_IS_SMALL} then detail end as detail, not {_IS_SMALL} as is_large,
(select coalesce(nullif(labels ->> 'title', ''), t.kind) from noeta.tasks t where t.task_id = r.task_id) as task_name
"""
_STOPPED_AT = "(select at from noeta.events e where e.task_id = tasks.task_id and e.seq = tasks.seq)"


def _attention(where: str) -> str:
    requests = f"from noeta.requests where {where}"
    oldest = f"select * {requests} order by opened_at, task_id, request_id limit {_CARDS}"
    stopped = f"from noeta.tasks where stopped is not null and {where}"
    first = f"select {SUMMARY}, in_doubt, {_STOPPED_AT} as since {stopped} order by created_at, task_id limit {_CARDS}"
    return f"""
    select json_build_object(
      'requests', {as_list(f"select {_REQUEST} from ({oldest}) r order by since, task_id, request_id")},
      'stopped', {as_list(first)},
      'total', (select count(*) {requests}) + (select count(*) {stopped})
    )::text"""


# A task may stop again, and then ask again under the same id. `since` tells this time from the next.
_DELIVERED = "select json_build_object('item', item, 'sender', sender, 'at', at) from noeta.inbox"
_REQUEST_FATE = f"""
select json_build_object(
  'open', exists (select from noeta.requests where (task_id, request_id, opened_at) = (id, request, since)),
  'delivered', ({_DELIVERED} where task_id = id and dedupe_key = 'answer:' || request)
)::text from (values (%s, %s::timestamptz, %s)) card (id, since, request)
"""
_STOP_FATE = f"""
select json_build_object(
  'open', exists (select from noeta.tasks where task_id = id and stopped is not null and {_STOPPED_AT} = since),
  'delivered', (
    {_DELIVERED} where task_id = id and at > since and wake and item ->> 'type' in ('Cancel', 'Say')
    order by seq limit 1
  )
)::text from (values (%s, %s::timestamptz)) card (id, since)
"""

# The way up to the root, and the first children of each task on it. Wider or deeper parts are a click away.
_FAMILY = as_list(f"""
with recursive line as (
  select task_id, parent_id from noeta.tasks where task_id = task.task_id
  union all
  select t.* from line, lateral (select task_id, parent_id from noeta.tasks where task_id = line.parent_id offset 0) t
), near as (
  select task_id from line
  union
  select c.task_id from line, lateral (select task_id from noeta.tasks where parent_id = line.task_id limit 30) c
)
select {SUMMARY}, (select count(*) from noeta.tasks c where c.parent_id = tasks.task_id) as children
from noeta.tasks where task_id = any(array(select task_id from near)) order by created_at
""")

# The events at which a task passes from one state to another: the first of each claim, and each hand-back.
_TURNS = as_list("""
select at, type, previous_at, waits_on from (
  select seq, at, type, epoch, lag(epoch) over log as previous_epoch, lag(type) over log as previous_type,
    lag(at) over log as previous_at,
    case
      when type <> 'Waiting' then null
      when lag(type = 'core/notice' and data ->> 'origin' = 'system') over log
        and data @> '{"on": "message", "only": true}' then '["stopped"]'
      else jsonb_path_query_array(data, '$.of[*].on') || jsonb_path_query_array(data, '$.on ? (@ != "any")')
    end as waits_on
  from noeta.events
  where task_id = task.task_id and seq > task.seq - 2000
    and (seq = 1 or at >= task.created_at)  -- A fork's past is older than the fork.
  window log as (order by seq)
) e
where epoch is distinct from previous_epoch or 'Waiting' in (type, previous_type)
  or type in ('TaskEnded', 'TaskRetried', 'TaskForked')
order by seq
""")
_TIMERS = as_list(f"select name, fire_at, text from noeta.timers where task_id = task.task_id order by 2 limit {_ROWS}")
_ARMS = as_list("""
select arm -> 'on' as "on", jsonb_path_query_array(arm, '$.ids[0 to 9]') as ids, arm -> 'until' as until
from jsonb_array_elements(jsonb_path_query_array(wait, '$.of[*]') || wait) arm where jsonb_typeof(arm) = 'object'
""")
_STATE = f"{SUMMARY}, holder, ready_at, inbox_seq, inbox_read_seq, priority, concurrency_key, {_ARMS} as arms"
_TASK = f"""
select coalesce((
  select json_build_object(
    'task', task, 'family', {_FAMILY}, 'turns', {_TURNS}, 'timers', {_TIMERS}, 'now', now()
  )::text
  from (select {_STATE} from noeta.tasks where task_id = %s) task
), '')
"""
_INBOX = as_list(f"""
select seq, at, item, sender, wake, taken from noeta.inbox
where task_id = %s and seq > %s::bigint order by seq limit {_ROWS}
""")


@router.get("/session")
async def session(console: Console, request: Request) -> dict[str, Any]:
    user = console.user(request) if console.user else None
    return {"read_only": console.read_only, "names_user": bool(console.user), "user": user}


@router.get("/changes")
async def changes(console: Console, task_id: str | None = None) -> EventSourceResponse:
    """A message whenever the page should read again."""

    async def messages() -> AsyncIterator[str]:
        async with contextlib.aclosing(console.store.changes(task_id, requests=True)) as hints:
            async for _ in hints:
                yield "read"

    return EventSourceResponse(messages())


@router.get("/attention")
async def attention(console: Console, tree: str | None = None) -> JsonText:
    if tree is None:
        return JsonText(await console.store.fresh_value(_attention("true")))
    return JsonText(await console.store.value(_attention(IN_TREE), *[text("tree", tree)] * 4))


@router.get("/fate")
async def fate(console: Console, task_id: str, since: datetime, request_id: str | None = None) -> JsonText:
    """Whether a card's request or stop is still open, and the item that settled it, if one did."""
    card = text("task_id", task_id), since
    if request_id is None:
        return JsonText(await console.store.value(_STOP_FATE, *card))
    return JsonText(await console.store.value(_REQUEST_FATE, *card, text("request_id", request_id)))


@router.get("/task")
async def task(console: Console, task_id: str) -> JsonText:
    if not (found := await console.store.value(_TASK, text("task_id", task_id))):
        raise no_such_task(task_id)
    return JsonText(found)


@router.get("/inbox")
async def inbox(console: Console, task_id: str, after_seq: Seq = 0) -> JsonText:
    return JsonText(await console.store.value(f"select {_INBOX}::text", text("task_id", task_id), after_seq))
