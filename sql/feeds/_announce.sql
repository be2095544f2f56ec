-- Tells the queue's workers about a task that nobody holds, if it is ready or has a due time.
create function noeta._announce(task noeta._state) returns noeta._state
language plpgsql as $$
begin
  if task.holder is null and task.ready_at is not null then
    -- Not queue_channel, whose settings would be paid for on every wake.
    perform noeta._notify(
      noeta._channel('queue', task.queue), case task.status when 'ready' then 'ready' else 'due' end
    );
  end if;
  return task;
end
$$;
