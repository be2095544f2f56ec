create function noeta.run_schedule(name text, tenant text default null, on_behalf_of text default null) returns text
language plpgsql as $$
declare
  plan noeta._timetable := noeta._load_schedule(name, tenant);
  now timestamptz := noeta._now();
begin
  if noeta._blocks_since(plan) is null then
    plan.last_at := now;
    plan.last_task_id := noeta._create_task(
      noeta._run_spec(plan, now) || noeta._ordered_by(null, on_behalf_of), null::noeta._state, null::noeta._state
    );
    perform noeta._save_schedule(plan, now);
  end if;
  return plan.last_task_id;
end
$$;

comment on function noeta.run_schedule is
'Starts a run of a schedule now, even if it is paused, and returns the task''s id. The next run keeps its time. If
the last run has not ended and `overlap` is `skip`, it starts none, and returns that one''s id.
An unknown name is `NT001`.';
