"""Tenants, and what they and each model have cost."""

import json
from datetime import UTC, datetime, timedelta

from fastapi import APIRouter
from fastapi.responses import JSONResponse

from noeta_pg.console._context import Console
from noeta_pg.console._lists._form import Filled
from noeta_pg.console._queries import as_list

router = APIRouter()

_ROWS = 50
_MOST_MODELS = 100
_MOST_CALLS = 100_000

_ASKED = "tenant is not distinct from coalesce((select tenant from asked), tenant)"

# Amounts go as text, which keeps their digits.
_MODELS = as_list(f"""
select model, sum(calls) as calls, sum(unpriced) as unpriced, sum(input_tokens) as input_tokens,
  sum(output_tokens) as output_tokens, trim_scale(sum(cost))::text as cost
from calls group by model order by sum(cost) desc nulls last, sum(calls) desc, model limit {_MOST_MODELS}
""")
_TENANTS = as_list("""
select tenant, tasks, requests, schedules, calls, unpriced, tokens, trim_scale(cost)::text as cost
from totals order by totals.cost desc, tokens desc, tasks desc, tenant
""")

# A tenant's cost is its running total, as for a budget. The rest needs the logs, where to price a call takes far longer
# than to find it. So only the latest calls are priced, and "cut" says from when.
_COSTS = f"""
with asked (tenant, since, until, most) as (values (%s::text, %s::timestamptz, %s::timestamptz, %s::bigint)),
latest as (
  select task_id, seq, at from noeta.events e
  where type in ('ModelReplied', 'ModelFailed', 'UsageRecorded')
    and at >= (select since from asked) and at < (select until from asked)
    and ((select tenant from asked) is null or (select {_ASKED} from noeta.tasks t where t.task_id = e.task_id))
  order by at desc limit (select most + 1 from asked)
), cut as (
  select min(at) as at from latest having count(*) > (select most from asked)
), calls as (
  select tenant, model, count(*) as calls, count(*) - count(cost) as unpriced, sum(input_tokens) as input_tokens,
    sum(output_tokens) as output_tokens, sum(cost) as cost
  from latest, lateral (select * from noeta.model_calls where task_id = latest.task_id and seq = latest.seq offset 0) c
  where latest.at > coalesce((select at from cut), '-infinity') group by tenant, model
), parts (tenant, tasks, requests, schedules, calls, unpriced, tokens, cost) as (
  select tenant, count(*), 0, 0, 0, 0, 0, 0 from noeta.tasks where {_ASKED} group by tenant
  union all
  select (select tenant from noeta.tasks t where t.task_id = r.task_id), 0, 1, 0, 0, 0, 0, 0 from noeta.requests r
  union all
  select tenant, 0, 0, count(*), 0, 0, 0, 0 from noeta.schedules group by tenant
  union all
  select tenant, 0, 0, 0, calls, unpriced, input_tokens + output_tokens, coalesce(cost, 0) from calls
  union all
  -- One whose tasks have all been pruned still has its total.
  select name, 0, 0, 0, 0, 0, 0, 0 from asked, coalesce(noeta.current_tenant(), tenant) name where name is not null
), summed as (
  select tenant, sum(tasks) as tasks, sum(requests) as requests, sum(schedules) as schedules, sum(calls) as calls,
    sum(unpriced) as unpriced, sum(tokens) as tokens, sum(cost) as cost
  from parts where {_ASKED} group by tenant
), totals as (
  select s.tenant, tasks, requests, schedules, calls, unpriced,
    coalesce((spent -> 'tokens')::numeric - coalesce((later -> 'tokens')::numeric, 0), tokens) as tokens,
    coalesce((spent -> 'cost')::numeric - coalesce((later -> 'cost')::numeric, 0), cost) as cost
  from summed s, asked, lateral (
    select case when s.tenant is not null then noeta.spent(null, s.tenant, since) end as spent,
      case when s.tenant is not null and isfinite(until) then noeta.spent(null, s.tenant, until) end as later
    offset 0
  ) running
)
select json_build_object(
  'tenants', {_TENANTS}, 'models', {_MODELS}, 'cut_at', (select at from cut),
  'model_count', (select count(*) from (select distinct model from calls) models),
  'total', (
    select json_build_object(
      'cost', trim_scale(coalesce(sum(cost), 0))::text, 'tokens', coalesce(sum(tokens), 0),
      'calls', coalesce(sum(calls), 0), 'unpriced', coalesce(sum(unpriced), 0)
    ) from totals
  )
)::text
"""


@router.get("/tenants")
async def tenants(console: Console, form: Filled) -> JSONResponse:
    periods = _periods(datetime.now(UTC))
    since, until = periods[form.choice("period", periods) or "this-month"]
    tenant = form.name("tenant")
    costs = json.loads(await console.store.recent_value(_COSTS, tenant, since, until or "infinity", _MOST_CALLS))
    page = form.page(len(costs["tenants"]), _ROWS)
    shown = costs["tenants"][page["skipped"] :][:_ROWS]
    return JSONResponse(costs | {"tenants": shown, "page": page, "problems": form.problems})


def _periods(now: datetime) -> dict[str, tuple[datetime, datetime | None]]:
    """In whole days of UTC, as the running totals are."""
    today, day = now.replace(hour=0, minute=0, second=0, microsecond=0), timedelta(days=1)
    month = today.replace(day=1)
    return {
        "today": (today, None),
        "yesterday": (today - day, today),
        "7-days": (today - 6 * day, None),
        "30-days": (today - 29 * day, None),
        "this-month": (month, None),
        "last-month": ((month - day).replace(day=1), month),
        "all": (datetime.fromtimestamp(0, UTC), None),
    }
