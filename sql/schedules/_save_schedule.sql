-- Writes how far a locked schedule has got. If runs are owed, a claim looks at it again at "retry_at".
create function noeta._save_schedule(plan noeta._timetable, retry_at timestamptz) returns void
language plpgsql as $$
begin
  if plan.paused then
    plan.next_at := null;
    plan.owed := '{}';
  end if;
  update noeta._timetable s set
    paused = plan.paused, changed_by = plan.changed_by, next_at = plan.next_at, owed = plan.owed,
    due_at = least(plan.next_at, case when plan.owed <> '{}' then retry_at end),
    last_at = plan.last_at, last_task_id = plan.last_task_id, error = plan.error
  where s.tenant = plan.tenant and s.name = plan.name;
end
$$;
