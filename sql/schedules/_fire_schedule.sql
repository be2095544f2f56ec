-- Starts up to "most" of the runs that a locked schedule owes, and counts them.
--
-- It gives up on a lock: a unique key's holder may be locked, or the key half taken, which "skip locked" cannot see.
create function noeta._fire_schedule(plan noeta._timetable, now timestamptz, most int) returns int
language plpgsql set lock_timeout = '1ms' as $$
declare
  fell_due timestamptz := plan.next_at;
  owed timestamptz[] := plan.owed;
  since timestamptz := noeta._blocks_since(plan);
  count int := 0;
begin
  plan := noeta._owe(plan, now);
  -- A run that is on time is skipped. Those that were missed wait their turn.
  if since is not null and fell_due > now - interval '1 minute' then
    plan.owed := owed;
  end if;

  while since is null and plan.owed <> '{}' and count < most loop
    plan.last_at := plan.owed[1];
    plan.owed := plan.owed[2:];
    plan.last_task_id := noeta._create_task(noeta._run_spec(plan, plan.last_at), null::noeta._state, null::noeta._state);
    since := noeta._blocks_since(plan);
    count := count + 1;
  end loop;

  plan.error := null;
  -- No task's end pays to look for a schedule. So the schedule looks, less often as the run goes on.
  perform noeta._save_schedule(plan, case
    when since is null then now
    else now + least(greatest((now - since) / 10, interval '1 s'), interval '1 minute')
  end);
  return count;
end
$$;
