"""A task as it is now, with all that explains why. The page reads this at every change, so it is small and quick."""

from noeta_pg.client._plan import Plan
from noeta_pg.client._reads import task_row
from noeta_pg.console._failures import failure
from noeta_pg.console._queries import SUMMARY, as_list

_MOST_TIMERS = 100


def arms(wait: str) -> str:
    """An expression for a wait's simple waits as a JSON array."""
    return f"""jsonb_path_query_array(jsonb_build_array({wait}, {wait} -> 'of'), '$[*] ? (@.on != "any")')"""


def pause(event: str) -> str:
    """An expression for the pause that an event announces, if it does: `{why, what, until, error}`."""
    data = f"{event}.data"
    return f"""case
      when {event}.type not in ('StepFinished', 'ModelFailed', 'DepsFailed', 'ModelDelayed') then null
      when pg_column_size({data}) > 100000 then null
      when {event}.type = 'ModelDelayed'
        then json_build_object('why', 'throttle', 'what', left({data} ->> 'key', 200), 'until', {data} ->> 'until')
      when {data} ->> 'name' = 'throttle' and {data} -> 'result' ? 'is_turn'
        then json_build_object('why', 'throttle', 'until', {data} #>> '{{result,at}}')
      when {data} ->> 'retry_at' is not null then json_build_object(
        'why', 'retry', 'what', left({data} ->> 'name', 200), 'until', {data} ->> 'retry_at',
        'error', left(concat_ws(': ', {data} #>> '{{error,type}}', {data} #>> '{{error,message}}'), 300)
      )
    end"""


_ARMS = as_list(f"""
select arm ->> 'on' as "on", arm -> 'until' as until, jsonb_path_query_array(arm, '$.ids[0 to 4]') as ids,
  jsonb_array_length(jsonb_path_query_array(arm, '$.ids[*]')) as count
from jsonb_array_elements({arms("t.wait")}) arm
where arm ->> 'on' not in ('children', 'group') or arm ? 'until'
union all
select 'children', null, '[]', 0
where {arms("t.wait")} @? '$[*] ? ((@.on == "children" || @.on == "group") && !exists(@.until))'
""")
_PAUSES = f"""(
  select coalesce(json_agg(pause order by e.seq desc), '[]')
  from noeta.events e, lateral (select {pause("e")} as pause) p
  where t.status = 'waiting' and e.task_id = t.task_id and e.seq > t.seq - 20 and pause is not null
)"""
_CANCEL = """(
  select json_build_object(
    'at', i.at, 'sender', i.sender, 'on_behalf_of', i.item -> 'on_behalf_of', 'reason', left(i.item ->> 'reason', 500)
  )
  from noeta.inbox i where i.task_id = t.task_id and i.seq = (known ->> 'cancel_seq')::bigint
)"""

#: An expression for a row `t` of `noeta.tasks`: all that the page needs to say what it is doing, and why.
STANDING = f"""(
  select to_json(standing) from (
    select {SUMMARY}, holder, lease_until, ready_at, inbox_read_seq, concurrency_key, known, {_ARMS} as arms,
      {_PAUSES} as pauses, {_CANCEL} as cancel, {failure("t")} as failure, t.wait is not null as has_wait
    from noeta._circumstances(t.task_id) known
  ) standing
)"""

_ANCESTORS = as_list(f"""
with recursive line as (
  select t.parent_id as id, 1 as n
  union all
  select (select parent_id from noeta.tasks where task_id = line.id), n + 1 from line where id is not null
)
select above.* from line, lateral (select {SUMMARY} from noeta.tasks where task_id = line.id offset 0) above
order by n desc
""")
_TIMERS = as_list(f"""
select name, fire_at, left(text, 200) as text, count(*) over () as total from noeta.timers
where task_id = t.task_id order by fire_at limit {_MOST_TIMERS}
""")
_FORK = """(
  select e.data from noeta.events e
  where e.task_id = t.task_id and e.seq = (select (noeta._circumstances(t.task_id) ->> 'forked_seq')::bigint)
)"""
_TASK = f"""
json_build_object(
  'task', {STANDING}, 'ancestors', {_ANCESTORS}, 'timers', {_TIMERS}, 'fork', {_FORK}, 'published', t.published,
  'inbox_seq', t.inbox_seq, 'priority', t.priority, 'unique_key', t.unique_key, 'timeout_at', t.timeout_at,
  'now', noeta._now()
)::text as json
"""


def read(task_id: str) -> Plan[str]:
    return str((yield from task_row(_TASK, task_id))["json"])
