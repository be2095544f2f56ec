-- Makes the task wait, and applies to its unread items the rule that _receive applies to later ones.
create function noeta._wait(task noeta._task, wait jsonb) returns noeta._task
language plpgsql as $$
declare
  first_met bigint;
  woken boolean;
begin
  if task.cancel_seq <= task.taken_seq then
    raise 'task %: it is cancelled, so it can only end', task.task_id using errcode = 'NT007';
  end if;

  -- A wait that is still open has been tried against every item already.
  if task.wait_seq is null or task.stopped is not null or wait <> noeta._open_wait(task.task_id, task.wait_seq) then
    task := noeta._begin_wait(task, wait);
    if task.inbox_seq > task.taken_seq then
      select min(unread.seq) filter (where unread.meets), bool_or(unread.wake and (unread.meets or not task.wait_only))
      into first_met, woken
      from (
        select i.seq, i.wake, noeta._meets(task, wait, i.item, i.wake, i.sender) as meets
        from noeta._inbox i
        where i.task_id = task.task_id and i.seq > task.taken_seq
          -- What was said before a task stopped is no answer to why it stopped.
          and (task.stopped is null or i.item ->> 'type' = 'Cancel')
        offset 0
      ) unread;
      task.met_seq := least(task.met_seq, first_met);
      task.woken := task.woken or woken is true;
    end if;
  end if;

  task.status := 'waiting';
  return task;
end
$$;
