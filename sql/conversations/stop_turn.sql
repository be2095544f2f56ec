create function noeta.stop_turn(task_id text, turn bigint default null, on_behalf_of text default null) returns bigint
language plpgsql as $$
declare
  seq bigint := noeta._send(
    task_id, jsonb_build_object('type', 'Cancel', 'turn_only', true, 'turn', turn, 'on_behalf_of', on_behalf_of),
    null, true, true
  );
begin
  if seq is null and not exists (select from noeta._state t where t.task_id = stop_turn.task_id) then
    raise 'task %: no such task', left(task_id, 512) using errcode = 'NT001';
  end if;
  return seq;
end
$$;

comment on function noeta.stop_turn is
'Stops one turn of a conversation, and returns the inbox seq of the `Cancel`. A turn''s name is the inbox seq of any
message in it: what `say` returned, or 0 for the task''s input.

If that turn or the task has ended, nothing is sent and the result is null, so a double click cannot stop the next turn.
If the message is still queued behind another turn, that turn goes on, and the named one ends as soon as it begins. A
`turn` that names no message raises `22023`. With no `turn`, this is `cancel` with `turn_only`. A workflow
ignores either. `on_behalf_of` is as for `answer`.';
