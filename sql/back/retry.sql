create function noeta.retry(task_id text, from_step text default null, on_behalf_of text default null) returns bigint
language plpgsql as $$
declare
  task noeta._state;
begin
  perform noeta._await_cleanup(array[task_id]);
  task := (noeta._load(array[task_id], patient => true))[1];
  if task.task_id is null then
    raise 'task %: no such task', left(task_id, 512) using errcode = 'NT001';
  elsif task.parent_id is not null then
    raise 'task %: it is a child, so retry its root, %', task_id, task.root_id using errcode = '22023';
  elsif noeta._is_purging(task_id) then
    raise 'task %: it is being purged', task_id using errcode = 'NT001';
  end if;

  if coalesce(task.outcome, '') not in ('failed', 'cancelled') then
    if task.outcome is not null or not noeta._retry_turn(task, from_step, noeta._ordered_by(task_id, on_behalf_of)) then
      raise 'task %: only a failed or cancelled task can be retried, and it is %',
        task_id, coalesce(task.outcome, task.status) using errcode = '22023';
    end if;
  elsif not noeta._retry(task, from_step, noeta._ordered_by(task_id, on_behalf_of)) then
    raise 'task %: neither it nor a child that it needs has a step "%"', task_id, left(from_step, 512)
      using errcode = '22023';
  end if;
  return (select t.seq from noeta._task t where t.task_id = retry.task_id);
end
$$;

comment on function noeta.retry is
'Makes a failed or cancelled root task go on under the same id, and returns the seq of its `TaskRetried`. It goes on
from the step that failed, or from `from_step`, which is a step''s name, a child''s kind, or the `op` number of either.
Earlier steps stand, and so do the signals, messages and answers that it had. Failed and cancelled children that it
needs are retried with it, and a `from_step` that it does not have is looked for in them.

If a step, a child or a signal was begun after the failure, that may have undone earlier steps. Then it raises `22023`
until a step is named. It also does while a cancelled child is still cleaning up, though it first gives one three
seconds from the task''s end. It needs `approver` access, and records the caller''s role and `on_behalf_of`.

A live conversation can be retried between turns. Its last turn then goes on, if that failed, was stopped, or was cut
short by `rewind`. After a turn that was answered, it raises `22023`: rewind to the answer first.';
