-- Refuses a simple wait that is malformed, and returns its deadline.
create function noeta._check_arm(task_id text, arm jsonb) returns timestamptz
language plpgsql stable as $$
declare
  awaited text := noeta._field(task_id, arm, 'on', 'string', true) #>> '{}';
  ids jsonb := coalesce(noeta._field(task_id, arm, 'ids', 'array'), '[]');
  until timestamptz;
begin
  if arm ? 'until' then
    until := noeta._time(task_id, 'until', arm -> 'until');
  end if;
  if arm ? 'detail' then
    perform noeta._field(task_id, arm, 'detail', 'object');
  end if;

  if awaited in ('approval', 'question', 'signal', 'children', 'group') then
    if ids = '[]' then
      raise 'task %: a wait on % needs ids', task_id, awaited using errcode = '22023';
    end if;
    perform noeta._id(task_id, 'each of a wait''s ids', id) from jsonb_array_elements(ids) id;
  elsif awaited not in ('input', 'message', 'timer') then
    raise 'task %: cannot wait on "%" here', task_id, left(awaited, 100) using errcode = '22023',
      hint = 'Wait on input, message, approval, question, signal, children, group or timer, or on any of those.';
  elsif ids <> '[]' then
    raise 'task %: a wait on % takes no ids', task_id, awaited using errcode = '22023';
  elsif awaited = 'timer' and until is null then
    raise 'task %: a wait on timer needs until', task_id using errcode = '22023';
  end if;
  return until;
end
$$;
