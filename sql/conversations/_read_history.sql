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
