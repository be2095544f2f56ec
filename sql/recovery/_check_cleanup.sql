-- A cancelled task may begin an effect only to clean up, which it cannot be doing before it has read the Cancel.
-- With an approval among its inputs the effect might be the approved one, so the holder must say that it is not.
create function noeta._check_cleanup(task noeta._state, activity jsonb) returns void
language plpgsql as $$
declare
  marked boolean := noeta._field(task.task_id, activity, 'cleanup', 'boolean')::boolean is true;
begin
  if activity -> 'effect' = 'true' and (task.cancel_seq > task.handed_seq or (not marked and exists (
    select from noeta._inbox i
    where i.task_id = task.task_id and i.seq > task.inbox_read_seq and i.item ->> 'decision' = 'allow'
  ))) then
    raise 'task %: it is cancelled, so it cannot begin this effect', task.task_id
      using errcode = 'NT007', hint = 'Take the Cancel first, and mark a clean-up with "cleanup": true.';
  elsif activity ->> 'in_doubt_until' = 'resume' and noeta._cleanup_ended(task, noeta._now()) is not null then
    raise 'task %: %', task.task_id, noeta._cleanup_ended(task, noeta._now()) using errcode = 'NT007';
  end if;
end
$$;
