-- Checks one entry of a history, which may be a row of a transcript. Returns it as {"role", "text"}, with a reply's
-- "calls" or a result's "call_id" and "outcome". Returns null for a role that a model is never shown.
create function noeta._read_entry(task_id text, what text, entry jsonb) returns jsonb
language plpgsql immutable as $$
declare
  role text;
  text text;
begin
  entry := noeta._object(task_id, what, entry, '{role,text,content,calls,call_id,name,outcome,seq,data,at}');
  role := coalesce(entry ->> 'role', '');
  if role in ('notice', 'summary', 'turn_end', 'task_end', 'retry', 'rewind', 'live') then
    return null;
  elsif role = 'system' then
    raise 'task %: % has the role system: leave it out, and put its text in the agent''s instructions', task_id, what
      using errcode = '22023';
  elsif role not in ('user', 'assistant', 'tool') then
    raise 'task %: % must have the role user, assistant or tool, not "%"', task_id, what, left(role, 100)
      using errcode = '22023';
  end if;

  entry := coalesce(noeta._field(task_id, entry, 'data', 'object'), '{}') || jsonb_strip_nulls(entry - 'calls')
    || noeta._if_any('calls', entry -> 'calls');
  text := coalesce(
    noeta._field(task_id, entry, 'text', 'string'), noeta._field(task_id, entry, 'content', 'string'), '""'
  ) #>> '{}';

  -- Providers refuse a blank message, and a transcript's files belong to another task.
  if role = 'user' and noeta._is_blank(text) then
    if not entry ? 'attachments' then
      raise 'task %: % is a message with no text', task_id, what using errcode = '22023';
    end if;
    text := '[An attachment, which was not imported]';
  elsif role = 'tool' and entry ->> 'outcome' not in ('ok', 'failed', 'denied', 'interrupted', 'unknown') then
    raise 'task %: % must have the outcome ok, failed, denied, interrupted or unknown', task_id, what
      using errcode = '22023';
  end if;

  return jsonb_build_object('role', role, 'text', text) || case role
    when 'assistant' then jsonb_build_object('calls', coalesce(noeta._field(task_id, entry, 'calls', 'array'), '[]'))
    when 'tool' then jsonb_build_object(
      'call_id', noeta._id(task_id, 'the call_id of ' || what, entry -> 'call_id'),
      'outcome', coalesce(entry ->> 'outcome', 'ok')
    )
    else '{}'
  end;
end
$$;
