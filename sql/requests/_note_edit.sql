-- Checks the data of an "allow". If the request is for a tool's call, its "arguments" are to run in that one's place.
create function noeta._note_edit(task noeta._state, item jsonb) returns noeta._state
language plpgsql stable as $$
declare
  data jsonb := item -> 'data';
  asked jsonb;
  stray text;
begin
  select r.detail into asked from noeta._request r
  where r.task_id = task.task_id and r.request_id = item ->> 'request_id' and r.detail ? 'tool';
  if not found then
    return task;
  elsif jsonb_typeof(data -> 'arguments') = 'object' then
    return noeta._needs_protocol_2(task, 'an edited call');
  elsif data -> 'arguments' is not null then
    raise 'task %: the edited arguments must be a JSON object, not %', task.task_id, jsonb_typeof(data -> 'arguments')
      using errcode = '22023';
  end if;

  -- An edit in another shape must not pass for a note, and let the original run.
  if jsonb_typeof(data) = 'object' then
    select format('has "%s"', left(f.key, 100)) into stray from jsonb_each(data) f
    where lower(f.key) in ('args', 'arguments')
      or (f.key not in ('note', 'reason') and asked -> 'arguments' -> f.key <> f.value);
  elsif noeta._trim(data #>> '{}') ~ '^[{][[:space:]]*"arguments"' then
    stray := 'is a string of JSON';
  end if;
  if stray is not null then
    raise 'task %: the answer''s data %, which would change nothing: an edit is the object {"arguments": {...}}',
      task.task_id, stray using errcode = '22023';
  end if;
  return task;
end
$$;
