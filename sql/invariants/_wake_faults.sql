-- What is wrong with how a task was woken, or is not. It goes by the log, not by what the row has noted of the wait.
create function noeta._wake_faults(task noeta._task) returns table (invariant text, detail text)
language plpgsql stable as $$
declare
  event record;
  wait jsonb;
  wait_seq bigint;
  is_park boolean := false;
  met_at bigint;
begin
  invariant := 'one_wake';
  for event in
    select e.seq, e.type, e.data from noeta._event e
    where e.task_id = task.task_id and e.type in ('Waiting', 'InputTaken', 'TaskWoken') order by e.seq
  loop
    if event.type = 'TaskWoken' then
      if event.data -> 'wait_seq' is distinct from to_jsonb(wait_seq) then
        detail := format('event %s closes a wait that is not open', event.seq);
        return next;
      elsif met_at is null and not is_park
        and not noeta._arms(wait) @? '$[*] ? (@.on == "children" || @.on == "group")' then
        detail := format('event %s closes a wait that nothing met', event.seq);
        return next;
      end if;
      wait := null;
      wait_seq := null;
      met_at := null;
      continue;
    end if;

    -- A TaskWoken follows at once on the InputTaken that meets its wait.
    exit when met_at is not null;
    if event.type = 'Waiting' then
      wait := event.data;
      wait_seq := event.seq;
      is_park := exists (
        select from noeta._event e
        where e.task_id = task.task_id and e.seq = event.seq - 1 and e.data ->> 'origin' = 'system'
      );
    elsif wait is not null and not is_park and exists (
      select from jsonb_array_elements(event.data -> 'items') item where noeta._surely_meets(wait, item)
    ) then
      met_at := event.seq;
    end if;
  end loop;
  if met_at is not null then
    detail := format('event %s met the wait of event %s, and no TaskWoken followed', met_at, wait_seq);
    return next;
  end if;

  if task.status <> 'waiting' or task.holder is not null or wait is null then
    return;
  end if;
  return query
  select 'no_lost_wake', format('it sleeps with item %s unread', min(i.seq)) from noeta._inbox i
  where i.task_id = task.task_id and i.seq > task.taken_seq and i.wake and case
    when is_park then i.item ->> 'type' = 'Cancel'
    else wait -> 'only' is distinct from 'true' or noeta._surely_meets(wait, i.item)
  end
  having count(*) > 0
  union all
  select 'no_lost_wake', 'it sleeps on children that have all ended' from jsonb_array_elements(noeta._arms(wait)) arm
  where arm ->> 'on' in ('children', 'group') and not exists (
    select from noeta._task child
    where child.parent_id = task.task_id and child.outcome is null
      and arm -> 'ids' ? case arm ->> 'on' when 'group' then child.group_id else child.task_id end
  )
  union all
  select 'no_lost_wake', format('it is not due by its deadline, %s', arm ->> 'until')
  from jsonb_array_elements(noeta._arms(wait) || wait) arm
  where (arm ->> 'until')::timestamptz < coalesce(task.ready_at, 'infinity');
end
$$;
