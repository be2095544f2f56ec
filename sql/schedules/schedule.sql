create function noeta.schedule(
  name text, kind text, cron text, timezone text default 'UTC', input jsonb default null, queue text default 'default',
  options jsonb default '{}'
) returns timestamptz
language plpgsql as $$
declare
  plan noeta._timetable;
  old noeta._timetable;
  now timestamptz := noeta._now();
begin
  plan.name := name;
  plan.kind := kind;
  plan.cron := cron;
  plan.timezone := timezone;
  plan.input := nullif(input, 'null');
  plan.queue := coalesce(queue, 'default');
  plan.options := coalesce(nullif(options, 'null'), '{}');
  plan.owed := '{}';
  plan.changed_by := noeta._ordered_by(null, null);
  plan := noeta._check_schedule(plan, now);

  -- Every worker declares its schedules as it starts, so this takes no lock.
  select s.* into old from noeta._timetable s where s.tenant = plan.tenant and s.name = plan.name;
  if (old.kind, old.cron, old.timezone, old.input, old.queue, old.options)
    is not distinct from (plan.kind, plan.cron, plan.timezone, plan.input, plan.queue, plan.options)
  then
    return old.next_at;
  end if;

  -- Locks the row, new or not, and returns it as it was.
  insert into noeta._timetable as s select (plan).*
  on conflict on constraint _timetable_pkey do update set paused = s.paused
  returning s.* into old;
  now := noeta._now();
  if plan.options ->> 'paused' is null or plan.options -> 'paused' = old.options -> 'paused' then
    plan.paused := old.paused;
  end if;
  if old.paused or (old.cron, old.timezone, old.options -> 'start_at')
    is distinct from (plan.cron, plan.timezone, plan.options -> 'start_at')
  then
    begin
      old := noeta._owe(old, now);
    exception when invalid_parameter_value then
      -- Its zone has vanished, and this is the repair.
      old.owed := old.owed || old.next_at;
      old.owed := array(select at from unnest(old.owed) at where at <= now);
    end;
    old.next_at := noeta._first_run(plan, now);
  end if;

  update noeta._timetable s set
    kind = plan.kind, cron = plan.cron, timezone = plan.timezone, input = plan.input, queue = plan.queue,
    options = plan.options
  where s.tenant = plan.tenant and s.name = plan.name;
  old.paused := plan.paused;
  old.changed_by := plan.changed_by;
  old.error := null;
  perform noeta._save_schedule(old, now), noeta._notify(noeta._channel('queue', plan.queue), 'due');
  return case when not old.paused then old.next_at end;
end
$$;

comment on function noeta.schedule is
'Creates or replaces a schedule, and returns the time of its next run, or null if it is paused. Each run is a root task,
started once, by whichever worker next claims from the queue. It has the label `schedule`, and its context has the time
that it is for, as `scheduled_for`. Names are per tenant. Setting a schedule again loses no run that is due.

| Option | Meaning |
|---|---|
| those of `start` | for each run; but `start_at` is the time before which there is none |
| `overlap` | `skip`, the default, leaves out a run that falls due before the last has ended. `allow` starts it |
| `catch_up` | how many of the runs that were missed to start, counting from the latest: from 0 to 1000, by default 1. With `skip` they go one after another. With 0, a run that is a minute late is left out |
| `paused` | takes effect when it is first given or changes, so that repeating it does not undo `pause_schedule` |';
