-- Has a locked, live conversation run its last turn again, and saves it. Returns false if the task is no conversation.
create function noeta._retry_turn(task noeta._state, from_step text, ordered_by jsonb) returns boolean
language plpgsql as $$
declare
  id text := task.task_id;
begin
  if task.cancel_seq is not null or not noeta._has_messages(task) or noeta._has_steps(task) then
    return false;
  elsif from_step is not null then
    raise 'task %: it is a conversation, which has no step "%"', id, left(from_step, 512) using errcode = '22023';
  elsif noeta._open_turn(task) is not null then
    raise 'task %: its turn is still open, so stop that or wait for its end', id using errcode = '22023';
  elsif task.in_doubt is not null then
    raise 'task %: it has "%" in doubt, so use resume', id, task.in_doubt -> 0 ->> 'name' using errcode = '22023';
  elsif noeta._open_turn(task, retried => true) is null then
    raise 'task %: it has no turn that failed or was cut short: to have an answer written again, rewind to it first', id
      using errcode = '22023';
  end if;

  -- As when a holder releases it.
  task.interrupted := task.interrupted or noeta._has_effect(task.in_flight) is true;
  task := case when task.interrupted then task else noeta._land(task) end;
  -- A stop that came before the retry must come before it in the log too.
  task := noeta._recall(noeta._take_all(task));
  task.protocol := greatest(task.protocol, 2);
  perform noeta._save(array[noeta._log(
    task, 'TaskRetried', ordered_by || '{"from_step": null, "from_op": 0, "again": [], "children": []}'
  )]);
  return true;
end
$$;
