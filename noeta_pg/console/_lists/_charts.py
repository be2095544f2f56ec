"""Queue depth and throughput."""

from fastapi import APIRouter

from noeta_pg.console._context import Console, JsonText
from noeta_pg.console._queries import as_list

router = APIRouter()

_MOST_QUEUES = 200

# The queues past the most that are named come last, as one row that has no name.
_QUEUES = as_list(f"""
select case when place <= {_MOST_QUEUES} then queue end as queue, count(*) as queues,
  sum(ready) as ready, sum(running) as running, sum(waiting) as waiting, sum(failed) as failed
from (select *, row_number() over (order by ready + running desc, failed desc, queue) as place from noeta.queues) q
group by 1 order by min(place)
""")

# To look inside a large ending would fetch all of its result. Unless it was retried since, the task's row can say.
_OUTCOME = """coalesce(
  case when pg_column_size(data) > 1000 then
    (select outcome from noeta.tasks t where t.task_id = e.task_id and t.seq = e.seq)
  end,
  data ->> 'outcome'
)"""
_COUNTS = ", ".join(
    f"coalesce(sum(tasks) filter (where what = '{what}'), 0) as {what}"
    for what in ("started", "completed", "failed", "cancelled")
)
_MINUTES = as_list(f"""
select minute, {_COUNTS}
from generate_series(date_trunc('minute', now()) - interval '59 min', now(), '1 min') minute left join (
  select date_trunc('minute', at) as minute, case type when 'TaskCreated' then 'started' else {_OUTCOME} end as what,
    count(*) as tasks
  from noeta.events e where type in ('TaskCreated', 'TaskEnded') and at >= now() - interval '1 hour' group by 1, 2
) counted using (minute) group by minute order by minute
""")


@router.get("/charts")
async def charts(console: Console) -> JsonText:
    query = f"select json_build_object('queues', {_QUEUES}, 'minutes', {_MINUTES})::text"
    return JsonText(await console.store.recent_value(query))
