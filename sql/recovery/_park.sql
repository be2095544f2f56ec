-- Stops a task until a person speaks to it. One that is cancelled, or that nobody attends, ends instead.
create function noeta._park(task noeta._task, reason text, notice text, now timestamptz) returns noeta._task
language plpgsql as $$
begin
  task := noeta._log(task, 'core/notice', jsonb_build_object('origin', 'system', 'reason', reason, 'text', notice));

  if task.cancel_seq is not null then
    return noeta._end(task, jsonb_build_object(
      'outcome', 'cancelled', 'error', jsonb_build_object('code', 'cancelled', 'reason', reason, 'message', notice)
    ));
  elsif task.unattended then
    return noeta._end(task, jsonb_build_object(
      'outcome', 'failed', 'error', jsonb_build_object('code', 'needs_human', 'reason', reason, 'message', notice)
    ));
  end if;

  -- The holder did not withdraw these, so it may ask them again under the same ids.
  delete from noeta._request r where r.task_id = task.task_id and r.closed_seq is null;
  perform noeta._notify(noeta.request_channel(), task.task_id);

  task.stopped := reason;
  task.in_flight := null;
  task.seals := 0;
  return noeta._settle(noeta._drop_claim(noeta._wait(task, '{"on": "message", "only": true}')), now);
end
$$;
