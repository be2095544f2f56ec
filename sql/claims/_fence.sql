-- Returns a locked task, if the caller still holds its claim.
create function noeta._fence(task_id text, task noeta._state, epoch bigint) returns noeta._state
language plpgsql as $$
begin
  if task.task_id is null then
    raise 'task %: no such task', left(task_id, 512) using errcode = 'NT001';
  elsif task.epoch is distinct from epoch then
    raise 'task %: claim lost: epoch % is not the latest', task_id, epoch using errcode = 'NT003';
  elsif task.status = 'ended' then
    raise 'task %: it has ended (%)', task_id, task.outcome using errcode = 'NT002';
  elsif task.holder is null then
    raise 'task %: claim lost: it was handed back, or its lease lapsed', task_id using errcode = 'NT003';
  elsif task.lease_until <= noeta._now() and noeta._lease_until(task) <= noeta._now() then
    perform noeta._confirm_lapse(task);
    raise 'task %: claim lost: its lease lapsed', task_id using errcode = 'NT003';
  end if;
  return task;
end
$$;
