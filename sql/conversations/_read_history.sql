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
  if role = 'user' and text !~ '\S' then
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

-- Checks the history that a conversation starts with, and returns the events that stand for it, each {"type", "data"}.
create function noeta._read_history(task_id text, history jsonb) returns jsonb[]
language plpgsql stable as $$
declare
  turn_ended constant jsonb :=
    '{"type": "TurnEnded", "data": {"outcome": "answered", "error": null, "usage": {}, "imported": true}}'::jsonb;
  events jsonb[] := array[]::jsonb[];
  what text;
  entry jsonb;
  call jsonb;
  id text;
  parts jsonb;
  calls_made int := 0;
  -- The calls that have no result yet, by the ids that they came with.
  unanswered jsonb := '{}'::jsonb;
  answered boolean := false;
begin
  history := noeta._payload(task_id, 'the history', history);
  for i in 0 .. jsonb_array_length(history) - 1 loop
    what := format('entry %s of the history', i + 1);
    entry := noeta._read_entry(task_id, what, history -> i);
    continue when entry is null;
    exit when entry ->> 'role' <> 'tool' and unanswered <> '{}';

    if entry ->> 'role' = 'user' then
      if answered then
        events := array_append(events, turn_ended);
      end if;
      events := array_append(events, jsonb_build_object(
        'type', 'MessageAdded', 'data', jsonb_build_object('text', entry -> 'text', 'origin', 'person')
      ));

    elsif cardinality(events) = 0 then
      raise 'task %: a history must begin with a user''s message', task_id using errcode = '22023';

    elsif entry ->> 'role' = 'assistant' then
      parts := jsonb_path_query_array(entry - '{role,calls}'::text[] || '{"type": "text"}', '$ ? (@.text != "")');
      for call in select jsonb_array_elements(entry -> 'calls') loop
        call := noeta._object(task_id, 'a call in ' || what, call, '{call_id,name,arguments,cut_off}');
        id := noeta._id(task_id, 'each call_id in ' || what, call -> 'call_id');
        if unanswered ? id then
          raise 'task %: % has two calls with the id %', task_id, what, id using errcode = '22023';
        end if;
        calls_made := calls_made + 1;
        unanswered := unanswered || jsonb_build_object(id, jsonb_build_object(
          'call_id', 'call-' || calls_made, 'name', noeta._id(task_id, 'each call''s name in ' || what, call -> 'name')
        ));
        parts := parts || (
          unanswered -> id || jsonb_build_object('type', 'call', 'arguments', coalesce(call ->> 'arguments', '{}'))
        );
      end loop;
      events := array_append(events, jsonb_build_object(
        'type', 'ModelReplied', 'data', jsonb_build_object('parts', parts, 'usage', '{}'::jsonb)
      ));

    else
      id := entry ->> 'call_id';
      if not unanswered ? id then
        raise 'task %: % is a result for %, which is no open call of the reply before it', task_id, what, id
          using errcode = '22023';
      end if;
      events := array_append(events, jsonb_build_object(
        'type', 'ToolFinished',
        'data', unanswered -> id || jsonb_build_object('outcome', entry -> 'outcome', 'content', entry -> 'text')
      ));
      unanswered := unanswered - id;
    end if;
    answered := entry @> '{"role": "assistant"}' and entry -> 'calls' = '[]';
  end loop;

  if unanswered <> '{}' then
    raise 'task %: the call % in the history has no result directly after its reply',
      task_id, (select min(k) from jsonb_object_keys(unanswered) k) using errcode = '22023';
  end if;
  return case when cardinality(events) > 0 then array_append(events, turn_ended) end;
end
$$;

-- Logs those events for a task that has just been created.
create function noeta._import(task_id text, events jsonb[]) returns void
language plpgsql as $$
declare
  task noeta._state := (noeta._load(array[task_id], patient => true))[1];
begin
  task.protocol := 2;
  perform noeta._save(array[noeta._log_events(task, to_jsonb(events))]);
end
$$;
