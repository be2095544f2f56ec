-- Logs TaskEnded and drops what the task was waiting for. After saving it, the caller must call _report_ends.
create function noeta._end(task noeta._task, ending jsonb) returns noeta._task
language plpgsql as $$
begin
  ending := noeta._object(task.task_id, 'end', ending, '{outcome,result,error,usage,if_drained}');
  if coalesce(ending ->> 'outcome', '') not in ('completed', 'failed', 'cancelled') then
    raise 'task %: outcome must be completed, failed or cancelled', task.task_id using errcode = '22023';
  end if;

  -- An item that an earlier holder took counts as unread until this one has been handed it.
  if ending ? 'if_drained' then
    if noeta._field(task.task_id, ending, 'if_drained', 'boolean') = 'true' and exists (
      select from noeta._inbox i where i.task_id = task.task_id and i.seq > task.handed_seq and i.wake
    ) then
      raise 'task %: it has unread input', task.task_id using errcode = 'NT005', hint = 'Call noeta.take first.';
    end if;
  end if;

  if task.timer_at is not null then
    delete from noeta._timer t where t.task_id = task.task_id;
  end if;
  if task.snapshot_seq is not null then
    delete from noeta._snapshot s where s.task_id = task.task_id;
    task.snapshot_seq := null;
  end if;
  if task.has_requests then
    perform noeta._close_requests(task);
    delete from noeta._request r where r.task_id = task.task_id;
  end if;

  ending := case ending ->> 'outcome' when 'completed' then '{"result": null}' else '{"error": null}' end::jsonb
    || '{"usage": null}' || (ending - 'if_drained');
  task := noeta._log(noeta._close_wait(task), 'TaskEnded', noeta._payload(task.task_id, 'the result or error', ending));
  task.status := 'ended';
  task.ended_at := noeta._now();
  task.outcome := ending ->> 'outcome';
  task.stopped := null;
  task.holder := null;
  task.lease_until := null;
  task.ready_at := null;
  task.timer_at := null;
  task.in_flight := null;
  return task;
end
$$;
