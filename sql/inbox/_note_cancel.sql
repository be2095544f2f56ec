-- Notes that the task's newest item is a Cancel.
-- A full one sticks, closes its requests, and does not wait for start_at.
create function noeta._note_cancel(task noeta._state, item jsonb) returns noeta._state
language plpgsql as $$
begin
  if item ? 'turn' then
    if noeta._turn_status(task, (item -> 'turn')::bigint) = 'queued' then
      -- The turn that is in front of it goes on.
      return noeta._needs_protocol_2(task, 'the stop of a turn that has not begun');
    elsif not noeta._has_old_agent(task) then
      -- An old agent stops the turn that it is in, which is the right one.
      task.protocol := greatest(task.protocol, 2);
    end if;
  end if;

  task.interrupt_seq := task.inbox_seq;
  if noeta._is_full_cancel(item) then
    task.cancel_seq := coalesce(task.cancel_seq, task.inbox_seq);
    task.woken := true;
    task.timeout_at := null;
    if task.unique_key is not null then
      perform noeta._free_key(task);
    end if;
    if task.has_requests then
      perform noeta._close_requests(task);
    end if;
  end if;
  return task;
end
$$;
