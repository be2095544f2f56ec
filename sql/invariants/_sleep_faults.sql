-- Why a task that waits, with no holder, should be awake or due. "wait" is null for one that has yet to start, or
-- that was woken and has been passed on.
create function noeta._sleep_faults(task noeta._state, wait jsonb, stopped_at timestamptz) returns setof text
language plpgsql stable as $$
begin
  return query
  select format('it sleeps with item %s unread', min(i.seq)) from noeta._inbox i
  where i.task_id = task.task_id and i.seq > task.taken_seq and i.wake and case
    when wait is null then noeta._is_full_cancel(i.item)
    when noeta._awaits_resume(task) and stopped_at is not null then noeta._is_full_cancel(i.item)
    when i.item ? 'resume' and task.in_doubt is not null then false
    when stopped_at is not null then
      i.item ->> 'type' = 'Cancel' or (i.item ->> 'type' = 'Say' and i.at > stopped_at and not i.sender ? 'task_id')
    else wait -> 'only' is distinct from 'true' or noeta._surely_meets(wait, i.item)
  end
  having count(*) > 0
  union all
  select 'it sleeps on children that have all ended' from jsonb_array_elements(noeta._arms(wait)) arm
  where arm ->> 'on' in ('children', 'group') and not exists (
    select from noeta._task child
    where child.parent_id = task.task_id and child.outcome is null
      and arm -> 'ids' ? case arm ->> 'on' when 'group' then child.group_id else child.task_id end
  )
  union all
  select format('it is not due by %s', min(due.at)) from (
    select (arm ->> 'until')::timestamptz from jsonb_array_elements(noeta._arms(wait) || wait) arm
    union all
    select t.fire_at from noeta._timer t where t.task_id = task.task_id and noeta._arms(wait) @> '[{"on": "input"}]'
    union all
    select (e.data ->> 'start_at')::timestamptz from noeta._event e
    where e.task_id = task.task_id and e.seq = 1 and wait is null and task.epoch = 0
  ) due (at)
  having noeta._readable(min(due.at)) < coalesce(task.ready_at, 'infinity');
end
$$;
