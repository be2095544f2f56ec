-- The timers that a task had just before an event, given how far its inbox went. They are those that its last rewind
-- listed or that it has set since, less those that had been cleared or had fired.
create function noeta._timers_before(task_id text, before_seq bigint, inbox_seq bigint) returns setof noeta._timer
language plpgsql stable as $$
declare
  base noeta._event;
begin
  select e.* into base from noeta._event e
  where e.task_id = _timers_before.task_id and e.seq < before_seq and e.type in ('TaskRestarted', 'TaskRewound')
  order by e.seq desc limit 1;

  return query
  select
    _timers_before.task_id collate "C", last.name collate "C",
    noeta._time(_timers_before.task_id, 'at', last.timer -> 'at'), last.timer ->> 'text', last.seq
  from (
    select distinct on (1) given.timer ->> 'name' as name, given.seq, given.timer
    from (
      select base.seq, jsonb_array_elements(base.data -> 'timers')
      union all
      select e.seq, e.data from noeta._event e
      where e.task_id = _timers_before.task_id and e.seq > coalesce(base.seq, 0) and e.seq < before_seq
        and e.type = 'core/timer'
    ) given (seq, timer)
    order by 1, given.seq desc
  ) last
  where last.timer -> 'at' <> 'null'
    and (noeta._first_seq(_timers_before.task_id, format('timer:%s:%s', last.name, last.seq)) <= inbox_seq) is not true;
end
$$;
