"""What the console's own pages read. These routes are no part of the API, and change with the pages."""

import contextlib
from collections.abc import AsyncIterator
from datetime import datetime
from typing import Any

from fastapi import APIRouter, Request
from sse_starlette import EventSourceResponse

from noeta_pg.client._arguments import text
from noeta_pg.client._filters import IN_TREE
from noeta_pg.console._context import Console, JsonText
from noeta_pg.console._queries import SUMMARY, as_list

router = APIRouter()

_CARDS = 100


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
