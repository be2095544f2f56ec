-- When the schedule's last run was created, if it has not ended and the next may not overlap it.
create function noeta._blocks_since(plan noeta._timetable) returns timestamptz
language plpgsql stable as $$
begin
  return (
    select t.created_at from noeta._task t
    where t.task_id = plan.last_task_id and t.outcome is null and plan.options ->> 'overlap' is distinct from 'allow'
  );
end
$$;
