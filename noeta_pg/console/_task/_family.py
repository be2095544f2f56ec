"""A task's children: how they stand, which it waits for, and the descendant that holds it up or made it fail."""

from noeta_pg.client._plan import Plan
from noeta_pg.client._reads import task_row
from noeta_pg.console._queries import SUMMARY, as_list
from noeta_pg.console._task._state import STANDING, arms

_MOST_READ = 20_000
_MOST_LISTED = 10

_CHILDREN = f"""
select task_id, created_at, case when stopped is not null then 'stopped' else coalesce(outcome, status) end as state
from noeta.tasks where parent_id = t.task_id limit {_MOST_READ + 1}
"""
_TROUBLE_FIRST = "array_position('{stopped,failed,running,ready,waiting,cancelled,completed}', state)"

_MEMBER = "task_id, status, stopped, lease_until, ready_at, created_at, wait"
_IDS = """
jsonb_array_elements_text(jsonb_path_query_array({arms}, '$[*] ? (@.on == "{on}").ids[*]')) awaited (id)
"""
# The live children that it waits for, those that they wait for, and so on down.
_AWAITED = f"""
with recursive below as (
  select {_MEMBER}, 0 as level from noeta.tasks where task_id = t.task_id
  union all
  select child.*, below.level + 1
  from below, lateral (select {arms("below.wait")} as arms where below.wait is not null offset 0) waits, lateral (
    select distinct on (task_id) * from (
      select c.* from {_IDS.format(arms="waits.arms", on="children")},
        lateral (select {_MEMBER} from noeta.tasks where task_id = awaited.id offset 0) c
      union all
      select c.* from {_IDS.format(arms="waits.arms", on="group")}, lateral (
        select {_MEMBER} from noeta.tasks where parent_id = below.task_id and group_id = awaited.id offset 0
      ) c
    ) named
    where status <> 'ended'
  ) child
)
select task_id, level, created_at, case
  when stopped is not null then 1
  when status = 'waiting' and exists (select from noeta.requests r where r.task_id = below.task_id offset 0) then 2
  when lease_until < (select noeta._now()) then 3
  when ready_at < (select noeta._now()) - interval '5 s' then 4
  when status <> 'waiting' then 6
  when {arms("wait")} @? '$[*] ? (@.on == "children" || @.on == "group")' then 7
  else 5
end as urgency
from below where level > 0 limit {_MOST_READ + 1}
"""

# A parent's error names the child that it came from.
_ORIGIN = f"""
with recursive down as (
  select t.task_id, t.error ->> 'message' as message, 0 as level where t.outcome = 'failed'
  union all
  select child.*, down.level + 1 from down, lateral (
    select task_id, (select error ->> 'message' from noeta.tasks where task_id = c.task_id)
    from (select task_id, outcome from noeta.tasks where parent_id = down.task_id limit {_MOST_READ}) c
    where starts_with(
      down.message || ':',
      'task ' || task_id || case outcome when 'failed' then ' failed:' when 'cancelled' then ' was cancelled:' end
    ) limit 1
  ) child
  where starts_with(down.message, 'task ')
)
select task_id from down where level > 0 order by level desc limit 1
"""


def _standing(chosen: str) -> str:
    return f"(select {STANDING} from noeta.tasks t where t.task_id = (select task_id from {chosen}))"


def _listed(chosen: str) -> str:
    return as_list(f"""
    select member.* from ({chosen} limit {_MOST_LISTED}) chosen,
      lateral (select {SUMMARY}, lease_until from noeta.tasks where task_id = chosen.task_id offset 0) member
    """)


_FAMILY = f"""(
  with children as materialized ({_CHILDREN}), awaited as materialized ({_AWAITED}), origin as ({_ORIGIN})
  select json_build_object(
    'counts', (select coalesce(json_object_agg(state, n), '{{}}') from (
      select state, count(*) as n from (table children limit {_MOST_READ}) c group by state
    ) counted),
    'has_more', (select count(*) > {_MOST_READ} from children),
    'children', {_listed(f"select task_id from children order by {_TROUBLE_FIRST}, created_at, task_id")},
    'awaited_count', (select least(count(*), {_MOST_READ}) from awaited where level = 1),
    'awaited', {_listed("select task_id from awaited where level = 1 order by urgency, created_at, task_id")},
    'awaits_more', (select count(*) > {_MOST_READ} from awaited),
    'holdup', {_standing("awaited order by urgency, created_at, task_id limit 1")},
    'origin', {_standing("origin")}
  )::text
) as json"""


def read(task_id: str) -> Plan[str]:
    return str((yield from task_row(_FAMILY, task_id))["json"])
