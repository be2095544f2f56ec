"""The list of schedules."""

from fastapi import APIRouter
from fastapi.responses import JSONResponse

from noeta_pg.client._plan import Plan, Query, Row
from noeta_pg.console._context import Console
from noeta_pg.console._lists._form import Filled, Form
from noeta_pg.console._queries import as_list
from noeta_pg.console._rights import why_not

router = APIRouter()

_ROWS = 50

_STATES = {"active": "not paused", "paused": "paused", "failing": "(error is not null or last_status = 'failed')"}
_HAS_WORD = "strpos(lower(concat_ws(' ', name, kind, tenant, queue, cron, timezone)), lower(%s)) > 0"

# The last run is looked up for the page's rows alone, and not for those that are skipped.
_PAGE = as_list("""
select s.*, (
  select json_build_object('status', status, 'outcome', outcome, 'stopped', stopped, 'cancelled', cancelled)
  from noeta.tasks t where t.task_id = s.last_task_id
) as last_run
from (
  select name, tenant, kind, cron, timezone, queue, paused, next_run_at, last_run_at, last_task_id, error, changed_by
  from noeta.schedules where {where} order by name, tenant nulls first offset %s::bigint limit %s::bigint
) s order by name, tenant nulls first
""")


@router.get("/schedules")
async def schedule_list(console: Console, form: Filled) -> JSONResponse:
    listed = await console.store.survey(_listed(form))
    return JSONResponse(listed | {"barred": await why_not(console, "pause_schedule", "sender")})


def _listed(form: Form) -> Plan[Row]:
    arguments = (form.text("search") or "").split()
    conditions = [_HAS_WORD] * len(arguments)
    if tenant := form.name("tenant"):
        conditions.append("tenant = %s")
        arguments.append(tenant)
    conditions.append(_STATES.get(form.choice("state", _STATES) or "", "true"))
    where = " and ".join([*conditions, "false" if form.problems else "true"])

    [counted] = yield Query(f"select count(*) from noeta.schedules where {where}", arguments)
    page = form.page(counted["count"], _ROWS)
    [row] = yield Query(f"select {_PAGE.format(where=where)} as schedules", [*arguments, page["skipped"], _ROWS])
    return row | {"page": page, "problems": form.problems}
