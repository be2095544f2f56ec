-- Applies to a task's unread items the rule that _receive applies to later ones.
create function noeta._try_unread(task noeta._state, wait jsonb) returns noeta._state
language plpgsql stable as $$
declare
  first_met bigint;
  woken boolean;
begin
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
  return task;
end
$$;
