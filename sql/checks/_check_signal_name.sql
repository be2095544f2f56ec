-- Refuses a signal whose name has picked up padding, such as the \r of a Windows file, and so would never be received.
-- Names are never changed. One that the task has waited for passes, however it looks.
create function noeta._check_signal_name(task_id text, name text) returns void
language plpgsql stable as $$
declare
  meant text := noeta._trim(name);
  awaited jsonb;
begin
  if meant = name or not exists (
    select from noeta._task t where t.task_id = _check_signal_name.task_id and t.status <> 'ended'
  ) then
    return;
  end if;

  select coalesce(jsonb_agg(id), '[]') into awaited
  from noeta._event e, jsonb_path_query(e.data, 'strict $.** ? (@.on == "signal").ids[*]', silent => true) id
  where e.task_id = _check_signal_name.task_id and e.type = 'Waiting';

  -- Spaces alone may be part of a name that the task has yet to wait for.
  if not awaited ? name and (awaited ? meant or meant <> btrim(name)) then
    raise 'task %: the signal''s name, %, has a space, a line break or another unseen character at one end',
      task_id, to_jsonb(name) using errcode = '22023', hint = format('Send it as %s.', to_jsonb(meant));
  end if;
end
$$;
