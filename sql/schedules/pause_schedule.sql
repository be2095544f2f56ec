create function noeta.pause_schedule(
  name text, paused boolean default true, tenant text default null, on_behalf_of text default null
) returns timestamptz
language plpgsql as $$
declare
  plan noeta._timetable := noeta._load_schedule(name, tenant);
  now timestamptz := noeta._now();
begin
  if plan.paused <> coalesce(paused, true) then
    plan.paused := not plan.paused;
    plan.next_at := case when not plan.paused then noeta._first_run(plan, now) end;
    plan.changed_by := noeta._ordered_by(null, on_behalf_of);
    perform noeta._save_schedule(plan, now), noeta._notify(noeta._channel('queue', plan.queue), 'due');
  end if;
  return plan.next_at;
end
$$;

comment on function noeta.pause_schedule is
'Pauses a schedule or, with `paused => false`, resumes it, and returns the time of its next run. Runs that fall in a
pause are never caught up. An unknown name is `NT001`.';
