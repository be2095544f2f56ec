-- Stops a task until a person speaks to it. One that nobody attends ends instead. So does one that is cancelled, unless
-- it has clean-up to do, and may still do it.
create function noeta._park(task noeta._state, reason text, notice text, cleanup boolean, now timestamptz)
returns noeta._state
language plpgsql as $$
declare
  error jsonb := jsonb_build_object('reason', reason, 'message', notice);
begin
  task := noeta._log(task, 'core/notice', jsonb_build_object('origin', 'system', 'reason', reason, 'text', notice));

  if task.cancel_seq is not null
    and (task.unattended or not cleanup or noeta._cleanup_ended(task, now) is not null) then
    error := error || case when cleanup then '{"undone": ["all that was left of its clean-up"]}' else '{}' end::jsonb;
    return noeta._end(task, jsonb_build_object('outcome', 'cancelled', 'error', error || '{"code": "cancelled"}'));
  elsif task.unattended then
    return noeta._end(task, jsonb_build_object('outcome', 'failed', 'error', error || '{"code": "needs_human"}'));
  end if;

  -- The holder did not withdraw these, so it may ask them again under the same ids.
  delete from noeta._request r where r.task_id = task.task_id and r.closed_seq is null;
  perform noeta._tell('requests', '', task.task_id);

  task.stopped := reason;
  task := noeta._land(noeta._touch(task, now));
  task.seals := 0;
  return noeta._settle(noeta._drop_claim(noeta._wait(task, '{"on": "message", "only": true}')), now);
end
$$;
