-- Starts a new epoch on a locked, ready task, and seals the last one if it was interrupted. The task comes back
-- running, unless the seal parked or ended it.
create function noeta._grant(task noeta._state, worker text, lease interval, now timestamptz) returns noeta._state
language plpgsql as $$
begin
  -- From the clock, not a counter: a replica promoted without the last claim must not hand out its epoch again.
  task.epoch := greatest(task.epoch + 1, (date_part('epoch', clock_timestamp()) * 1e6)::bigint);
  task.holder := worker;
  task.lease_until := now + lease;
  task.status := 'running';
  task.handed_seq := task.inbox_read_seq;
  task.wait_only := task.wait_only and task.wait_seq is not null;

  if task.holds and task.lane <> 0 then
    task.held_lane := task.lane;
    task.lane := 0;
  end if;

  if task.interrupted then
    task := noeta._seal(task, now);
  end if;
  return task;
end
$$;
