-- What is wrong with how a task was woken, or is not. It goes by the log, not by what the row has noted of the wait.
create function noeta._wake_faults(task noeta._state) returns table (invariant text, detail text)
language plpgsql stable as $$
declare
  event record;
  wait jsonb;
  wait_seq bigint;
  stopped_at timestamptz;
  children_at bigint;
  since bigint := noeta._judged_from(task);
  taken bigint := noeta._taken_before(task.task_id, since);
  met_at bigint;
begin
  invariant := 'one_wake';
  for event in
    select e.seq, e.type, e.data, e.at from noeta._event e
    where e.task_id = task.task_id and e.seq > since and e.type in ('Waiting', 'InputTaken', 'TaskWoken')
    order by e.seq
  loop
    if event.type = 'TaskWoken' then
      if event.data -> 'wait_seq' is distinct from to_jsonb(wait_seq) then
        detail := format('event %s closes a wait that is not open', event.seq);
        return next;
      elsif met_at is null and stopped_at is null and (children_at <= taken) is not true
        and not noeta._arms(wait) @> '[{"on": "group"}]' then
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
      children_at := noeta._children_met_at(task.task_id, wait);
      select event.at into stopped_at from noeta._event e
      where e.task_id = task.task_id and e.seq = event.seq - 1 and wait = '{"on": "message", "only": true}'
        and e.type = 'core/notice' and e.data ->> 'origin' = 'system';
      continue;
    end if;

    taken := (event.data ->> 'through')::bigint;
    if wait is not null and stopped_at is null and (children_at <= taken or exists (
      select from jsonb_array_elements(event.data -> 'items') item where noeta._surely_meets(wait, item)
    )) then
      met_at := event.seq;
    end if;
  end loop;
  if met_at is not null then
    detail := format('event %s met the wait of event %s, and no TaskWoken followed', met_at, wait_seq);
    return next;
  end if;

  if task.status = 'waiting' and task.holder is null then
    return query select 'no_lost_wake', fault from noeta._sleep_faults(task, wait, stopped_at) fault;
  end if;
end
$$;
