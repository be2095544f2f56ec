"""What takes a pass over a task's log: its timeline, the times that it went back, and what its models cost."""

from typing import Any

from noeta_pg.client._plan import Plan, Query
from noeta_pg.client._reads import task_row
from noeta_pg.console._queries import as_list
from noeta_pg.console._task._state import arms, pause
from noeta_pg.console._task._timeline import timeline

#: How many events one read covers. The page says so when a log has more, and offers the earlier ones.
WINDOW = 10_000
_MOST_MARKS = 5
_MARKS = "'TaskRetried', 'TaskRewound', 'TaskRestarted'"


def _seconds(time: str) -> str:
    return f"date_part('epoch', {time})"


_COST = as_list(f"""
select left(model, 200) as model, count(*) as calls, sum(input_tokens + output_tokens)::float8 as tokens,
  sum(cost)::float8 as cost, count(*) - count(cost) as unpriced
from noeta.model_calls m where m.task_id = t.task_id and m.seq > t.seq - {WINDOW} group by 1 order by 4 desc nulls last
""")
_TASK = f"""
t.status, t.seq, t.epoch, {_seconds("t.lease_until")} as lease_until, {_seconds("t.ready_at")} as ready_at,
{_seconds("noeta._now()")} as now, noeta._circumstances(t.task_id) as known, {_COST} as models,
case when t.parent_id is null then noeta.spent(t.task_id) end as spent,
(select e.data ->> 'started_by' from noeta.events e where e.task_id = t.task_id and e.seq = 1) as started_by,
case when not exists (select from noeta.events where task_id = t.task_id and seq = 2)
  then (select min(seq) from noeta.events where task_id = t.task_id and seq > 2)
end as kept_from
"""

_STRETCH = "task_id = %(task_id)s and seq between %(first)s::bigint and %(last)s::bigint"
_PREVIOUS_WAIT = "(select data from noeta.events where task_id = %(task_id)s and seq = e.seq - 1)"
# A wait is over at its deadline, or once an item has woken the task. A timer's item is only made by the claim.
_WOKEN_AT = f"""(
  select least(
    (select min((arm ->> 'until')::timestamptz) from jsonb_array_elements({arms("wait")}) arm),
    (
      select coalesce((i.item ->> 'fire_at')::timestamptz, i.at) from noeta.inbox i
      where i.task_id = %(task_id)s and i.wake
        and i.seq between (e.data #>> '{{items,0,seq}}')::bigint and (e.data ->> 'through')::bigint
        and (not wait @> '{{"only": true}}' or i.seq >= met or i.item @> '{{"type": "Cancel", "turn_only": false}}')
      order by i.seq limit 1
    )
  )
  from (
    select {_PREVIOUS_WAIT} as wait, (
      select (data ->> 'inbox_seq')::bigint from noeta.events
      where task_id = %(task_id)s and seq = e.seq + 1 and type = 'TaskWoken'
    ) as met
    offset 0
  ) ended
)"""
_START_AT = "(select (data ->> 'start_at')::timestamptz from noeta.events where task_id = %(task_id)s and seq = 1)"
_IS_STOP = f"""
e.previous_type = 'core/notice' and e.data = '{{"on": "message", "only": true}}'
and {_PREVIOUS_WAIT} @> '{{"origin": "system"}}' and {_PREVIOUS_WAIT} ? 'reason'
"""
_TURNS = f"""
select e.seq, e.type, e.epoch, e.previous_epoch, {_seconds("e.at")} as at, {_seconds("e.previous_at")} as previous_at,
  e.next_type, e.pause,
  case when e.type = 'TaskCreated' then {_seconds(_START_AT)} end as start_at,
  case
    when e.previous_epoch = 0 and e.epoch > 0 then {_seconds(_START_AT)}
    when e.previous_type = 'Waiting' and e.type = 'InputTaken' then {_seconds(_WOKEN_AT)}
    when e.previous_type = 'Waiting' and e.type = 'TaskWoken' then {_seconds("e.previous_at")}
  end as woken_at,
  case
    when e.type <> 'Waiting' then null
    when {_IS_STOP} then '["stopped"]'
    else jsonb_path_query_array({arms("e.data")}, '$[*].on')
  end as waits_on,
  case when e.type in ('TaskRetried', 'TaskRewound') then e.data - '{{again,children,timers}}'::text[] end as "order"
from (
  select e.seq, e.type, e.epoch, e.at, e.data, {pause("e")} as pause,
    lag(e.epoch) over log as previous_epoch, lag(e.type) over log as previous_type, lag(e.at) over log as previous_at,
    lead(e.type) over log as next_type
  from noeta.events e where {_STRETCH} window log as (order by e.seq)
) e
where e.epoch is distinct from e.previous_epoch or e.next_type is null or e.pause is not null
  or e.previous_type in ('Waiting', 'TaskEnded', 'TaskRetried', 'TaskRewound', 'TaskForked')
  or e.type in ('Waiting', 'StepAttemptAbandoned', 'TaskEnded', 'TaskForked', {_MARKS})
order by e.seq
"""


def read(task_id: str, through_seq: int | None) -> Plan[dict[str, Any]]:
    task = yield from task_row(_TASK, task_id)
    # A fork's past is older than the fork, and what came before a restart may have been pruned.
    oldest = max(task["known"]["forked_seq"] or 1, task["kept_from"] or 1)
    last = task["seq"] if through_seq is None else min(max(through_seq, oldest), task["seq"])
    first = max(oldest, last - WINDOW + 1)
    turns = yield Query(_TURNS, {"task_id": task_id, "first": first, "last": last})

    marks = [turn for turn in turns if turn["type"] in ("TaskRetried", "TaskRewound", "TaskRestarted")]
    return {
        "timeline": timeline(turns, task, is_whole=last == task["seq"]) if turns else None,
        "stretch": {"first": first, "last": last, "oldest": oldest, "newest": task["seq"], "most": WINDOW},
        "marks": [{key: mark[key] for key in ("seq", "type", "at", "order")} for mark in marks[-_MOST_MARKS:]],
        "mark_count": len(marks),
        **{key: task[key] for key in ("models", "spent", "started_by")},
    }
