"""The open requests and stopped tasks: searched, counted, and listed in pages."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from noeta_pg.client._arguments import text
from noeta_pg.client._filters import IN_TREE
from noeta_pg.console._context import Console, JsonText
from noeta_pg.console._queries import as_list
from noeta_pg.console._waiting._words import words

router = APIRouter()

_CHOICES = 100


class Asked(BaseModel):
    tree: str | None = None
    search: str = Field("", max_length=1000)
    type: Literal["approval", "question", "stopped"] | None = None
    kind: str | None = None
    tenant: str | None = None
    order: Literal["oldest", "newest", "expiring"] = "oldest"
    #: The `place` after which the page begins. A page's number would skip as many cards as had been settled before it.
    after: str = ""
    limit: int = Field(25, ge=1, le=100)


_REQUESTS = """
select r.task_id, r.request_id, r.kind as type, r.opened_at as since, r.until, t.kind, t.tenant
from (select * from noeta.requests where {scope}) r,
  lateral (select * from noeta.tasks where task_id = r.task_id offset 0) t {search}
"""
# Nothing is logged while a task is stopped, so its last event is the stop.
_STOPS = """
select t.task_id, null, 'stopped', (select at from noeta.events e where e.task_id = t.task_id and e.seq = t.seq), null,
  t.kind, t.tenant
from (select * from noeta.tasks where stopped is not null and {scope}) t {search}
"""
_ABOUT = "(select nullif(labels ->> 'title', '') from noeta.tasks p where p.task_id = t.parent_id)"
_SEARCHED = "jsonb_build_array({}, t.kind, t.tenant, t.labels, t.input, " + _ABOUT + ")::text"


def _digits(microseconds: str) -> str:
    return f"lpad(({microseconds})::bigint::text, 17, '0')"


_SINCE = "date_part('epoch', since) * 1e6"
_ORDERS = {
    "oldest": _digits(_SINCE),
    "newest": _digits(f"9e15 - {_SINCE}"),
    "expiring": _digits("least(date_part('epoch', until) * 1e6, 9e16)") + " || " + _digits(_SINCE),
}
_TIE = "to_hex(hashtextextended(concat(task_id, ' ', request_id), 0))"

_MAY_DECIDE = "has_function_privilege('noeta.answer(text, text, text, boolean, jsonb, text)', 'execute')"
_PAGE = """
select m.task_id, m.request_id, m.type, m.since, m.until, m.place, t.seq, t.inbox_seq, t.in_doubt
from (select * from matched where place > (select after from page) order by place limit {limit}) m,
  lateral (select seq, inbox_seq, in_doubt from noeta.tasks where task_id = m.task_id offset 0) t
order by m.place
"""


def _choices(column: str) -> str:
    counted = f"select {column} as name, count(*) from found where {column} is not null group by 1"
    first = as_list(f"select name from ({counted} order by 2 desc, 1 limit {_CHOICES}) most order by name")
    return f"json_build_object('first', {first}, 'total', (select count(*) from ({counted}) counted))"


def listed(asked: Asked) -> tuple[str, list[object]]:
    """Return the query and its arguments."""
    tree = [] if asked.tree is None else [text("tree", asked.tree)]
    sought = words(text("search", asked.search) or "")
    patterns = [pattern for word in sought for pattern in word]

    def arm(query: str, own: str) -> str:
        tests = " and ".join(["(searched ~ %s or t.task_id ~ %s)"] * len(sought))
        search = f", lateral (select {_SEARCHED.format(own)} as searched offset 0) s where {tests}" if sought else ""
        return query.format(scope=IN_TREE if tree else "true", search=search)

    filters = {name: text(name, value) for name in ("kind", "tenant") if (value := getattr(asked, name))}
    # On a task's page, its own cards come before those of its descendants.
    own_first = "(task_id <> %s)::int || " if tree else ""
    query = f"""
    with found as materialized (
      {arm(_REQUESTS, "r.detail")} union all {arm(_STOPS, "t.stopped, t.notice")}
    ), narrowed as (
      select * from found where {" and ".join(f"{name} = %s" for name in filters) or "true"}
    ), matched as (
      select *, ({own_first}{_ORDERS[asked.order]} || {_TIE}) collate "C" as place
      from narrowed where type = coalesce(%s, type)
    ), page as (select %s::text as after)
    select json_build_object(
      'cards', {as_list(_PAGE.format(limit=asked.limit))},
      'counts', (select coalesce(json_object_agg(type, n), '{{}}') from (
        select type, count(*) as n from narrowed group by 1
      ) counted),
      'total', (select count(*) from matched),
      'before', (select count(*) from matched, page where place <= after),
      'previous', (select place from matched, page where place <= after order by 1 desc offset {asked.limit} limit 1),
      'last', (select max(place) from matched),
      'kind', {_choices("kind")}, 'tenant', {_choices("tenant")}, 'may_decide', {_MAY_DECIDE}
    )::text"""
    return query, [*tree, *patterns, *tree, *patterns, *filters.values(), *tree, asked.type, text("after", asked.after)]


@router.get("/attention")
async def attention(console: Console, asked: Annotated[Asked, Query()]) -> JsonText:
    """It is read again and again, so it has only what can change. The rest of a card is read once."""
    query, arguments = listed(asked)
    return JsonText(await console.store.fresh_value(query, *arguments))
