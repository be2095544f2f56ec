-- Makes the task wait, and tries the wait against its unread items.
create function noeta._wait(task noeta._state, wait jsonb) returns noeta._state
language plpgsql as $$
declare
  refusal text;
begin
  if task.stopped is not null then
    null;
  elsif task.cancel_seq <= task.taken_seq then
    refusal := case
      when wait @> '{"on": "timer", "cleanup": true}'
        then noeta._cleanup_ended(task, greatest(noeta._now(), noeta._time(task.task_id, 'until', wait -> 'until')))
      else 'it is cancelled, so it can only clean up and end'
    end;
    if refusal is not null then
      raise 'task %: %', task.task_id, refusal using errcode = 'NT007';
    end if;
  elsif task.in_doubt is not null then
    raise 'task %: it cannot wait with "%" in doubt: finish that, or park', task.task_id, task.in_doubt -> 0 ->> 'name'
      using errcode = '22023';
  end if;

  -- A wait that is still open has been tried against every item already.
  if task.wait_seq is null or task.stopped is not null or wait <> noeta._logged_wait(task.task_id, task.wait_seq) then
    task := noeta._begin_wait(task, wait);
    if task.inbox_seq > task.taken_seq then
      task := noeta._try_unread(task, wait);
    end if;
  elsif task.has_requests then
    -- Refuses a request that has been withdrawn since, which nobody could ever answer.
    task := noeta._set_requests(task, wait);
  end if;

  task.status := 'waiting';
  return task;
end
$$;
