-- Sets, replaces and clears named timers, and logs core/timer for each.
create function noeta._set_timers(task noeta._state, timers jsonb) returns noeta._state
language plpgsql as $$
declare
  id text := task.task_id;
  entries noeta._entry[] := task.new_events;
  given jsonb;
  timer noeta._timer;
begin
  for i in 0 .. jsonb_array_length(timers) - 1 loop
    given := noeta._payload(id, 'a timer', noeta._object(id, 'a timer', timers -> i, '{name,at,text}'));
    if not given ? 'at' then
      raise 'task %: a timer needs "at": a time, or null to clear it', id using errcode = '22023';
    end if;

    task.seq := task.seq + 1;
    timer := (
      id, noeta._id(id, 'a timer''s name', given -> 'name'), noeta._time(id, 'at', given -> 'at'),
      noeta._field(id, given, 'text', 'string') #>> '{}', task.seq
    );
    entries := array_append(entries, (task.seq, 'core/timer', '{"text": null}' || given)::noeta._entry);

    delete from noeta._timer t where t.task_id = id and t.name = timer.name;
    insert into noeta._timer select timer.* where timer.fire_at is not null;
  end loop;

  task.new_events := entries;
  task.timer_at := (select min(t.fire_at) from noeta._timer t where t.task_id = id);
  return task;
end
$$;
