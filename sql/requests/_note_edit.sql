-- Checks an "allow" whose data has "arguments". If the request is for a tool's call, those are to run in its place.
create function noeta._note_edit(task noeta._state, item jsonb) returns noeta._state
language plpgsql stable as $$
begin
  if not exists (
    select from noeta._request r
    where r.task_id = task.task_id and r.request_id = item ->> 'request_id' and r.detail ? 'tool'
  ) then
    return task;
  elsif jsonb_typeof(item #> '{data,arguments}') <> 'object' then
    raise 'task %: the edited arguments must be a JSON object, not %',
      task.task_id, jsonb_typeof(item #> '{data,arguments}') using errcode = '22023';
  end if;
  return noeta._needs_protocol_2(task, 'an edited call');
end
$$;
