create function noeta.cancel(
  task_id text, reason text default null, turn_only boolean default false, dedupe_key text default null,
  on_behalf_of text default null
) returns bigint
language plpgsql as $$
declare
  seq bigint := noeta._send(
    task_id,
    jsonb_build_object('type', 'Cancel', 'reason', reason, 'turn_only', turn_only, 'on_behalf_of', on_behalf_of),
    dedupe_key, true, true
  );
begin
  if seq is null and not exists (select from noeta._state t where t.task_id = cancel.task_id) then
    raise 'task %: no such task', left(task_id, 512) using errcode = 'NT001';
  end if;
  return seq;
end
$$;

comment on function noeta.cancel is
'Cancels a task and all its live descendants, closes their requests, and returns the inbox seq, or null if the task has
ended. From the commit on, none of them can create a child, and no approval starts an effect; each cleans up and ends.
Once the task has read that cancel, a second one ends its clean-up, though not that of its descendants.
With `turn_only`, it only asks this one task to stop what it is doing now. `dedupe_key` is as for `deliver`, and
`on_behalf_of` as for `answer`.';
