"""The list of tasks."""

import json
from typing import Any

from fastapi import APIRouter

from noeta_pg.client import _reads
from noeta_pg.client._plan import Plan, Query, Row
from noeta_pg.console._context import Console, JsonText
from noeta_pg.console._lists._form import Filled
from noeta_pg.console._lists._search import MATCHING, Search, search
from noeta_pg.console._queries import as_list
from noeta_pg.errors import InvalidArgument

router = APIRouter()

_ROWS = 50
_MOST_COUNTED = 10_000
_MOST_CHOICES = 500

_STATES: dict[str, dict[str, Any]] = {
    **{status: {"status": status} for status in ("ready", "running", "ended")},
    "waiting": {"status": "waiting", "stopped": False},
    "stopped": {"stopped": True},
    **{outcome: {"outcome": outcome} for outcome in ("completed", "failed", "cancelled")},
}

# This read is repeated, so it leaves out what may be megabytes long.
_COLUMNS = """t.task_id, t.created_at, (select to_json(shown)::text from (
  select t.task_id, t.kind, t.queue, t.tenant, t.status, t.outcome, t.stopped, t.cancelled, t.labels, t.created_at,
    t.ended_at, t.lease_until, noeta._now() as now,
    (select case when length(p::text) < 2000 then p end from (select t.published offset 0) o (p)) published
) shown) as json"""


def _most_used(column: str) -> str:
    names = f"select {column} as name, sum(tasks) as tasks from used where {column} is not null group by 1"
    listed = as_list(f"select name from ({names} order by 2 desc, 1 limit {_MOST_CHOICES}) most order by name")
    return f"json_build_object('names', {listed}, 'total', (select count(distinct {column}) from used))"


_CHOICES = f"""
with used as (select kind, queue, tenant, count(*) as tasks from noeta.tasks group by kind, queue, tenant)
select json_build_object(
  'kind', {_most_used("kind")}, 'queue', {_most_used("queue")}, 'tenant', {_most_used("tenant")}
)::text
"""


@router.get("/tasks")
async def task_list(console: Console, form: Filled) -> JsonText:
    filters = {"parent_id": form.name("parent_id"), "tree": form.name("tree"), "since": form.moment("since")}
    found = await console.store.read(search(form, filters | _STATES.get(form.choice("state", _STATES) or "", {})))
    cursor = form.text("cursor", 4096)
    try:
        rows, following = await console.store.read(_page(found, cursor))
    except InvalidArgument:
        if cursor is None:
            raise
        form.problems["cursor"], cursor = "The address names no page of this list, so this is the first.", None
        rows, following = await console.store.read(_page(found, None))
    count = await console.store.read(_count(found)) if cursor or following else len(rows)
    about = {
        "next": following,
        "count": min(count, _MOST_COUNTED),
        "more": count > _MOST_COUNTED,
        "understood": found.understood,
        "problems": form.problems,
    }
    return JsonText(f'{{"tasks":[{",".join(row["json"] for row in rows)}],{json.dumps(about)[1:]}')


@router.get("/choices")
async def choices(console: Console) -> JsonText:
    """The kinds, queues and tenants that most tasks have, and how many of each there are in all."""
    return JsonText(await console.store.recent_value(_CHOICES))


def _page(found: Search, cursor: str | None) -> Plan[tuple[list[Row], str | None]]:
    """A cursor is a place in time, so one serves all the alternatives."""
    merged, goes_on = dict[str, Row](), False
    for filters in found.alternatives:
        rows, following = yield from _reads.page(_COLUMNS, filters, cursor, _ROWS, "created_at")
        merged |= {row["task_id"]: row for row in rows}
        goes_on = goes_on or following is not None
    rows = sorted((merged[task_id] for task_id in sorted(merged)), key=lambda row: row["created_at"], reverse=True)
    return rows[:_ROWS], rows[_ROWS - 1]["cursor"] if goes_on or len(rows) > _ROWS else None


def _count(found: Search) -> Plan[int]:
    [row] = yield Query(f"select count(*) from ({MATCHING}) matching", [found.as_json, _MOST_COUNTED + 1])
    return int(row["count"])
