-- Gives a locked task the timers that it had before an event. One of those that has fired since stays as it is now, so
-- that a job which sets its own next run goes on, and nothing fires twice.
create function noeta._rewind_timers(task_id text, before_seq bigint) returns void
language plpgsql as $$
declare
  taken bigint := noeta._taken_before(task_id, before_seq);
  earlier noeta._timer[] := array(select m from noeta._timers_before(task_id, before_seq, taken) m);
  fired text[] := array(
    select m.name collate "default" from unnest(earlier) m
    intersect
    select i.item ->> 'name' from noeta._inbox i
    where i.task_id = _rewind_timers.task_id and i.seq > taken and i.item ->> 'type' = 'TimerFired'
  );
begin
  delete from noeta._timer m where m.task_id = _rewind_timers.task_id and m.name <> all(fired);
  insert into noeta._timer select m.* from unnest(earlier) m where m.name <> all(fired);
end
$$;
