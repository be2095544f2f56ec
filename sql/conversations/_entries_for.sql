-- What one event of an agent's log adds to its transcript. Any handler may log these types, as objects of any shape.
create function noeta._entries_for(event noeta._event) returns table (role text, text text, data jsonb)
language plpgsql stable as $$
declare
  inbox_seq bigint;
begin
  case event.type
  when 'MessageAdded' then
    role := 'user';
    inbox_seq := noeta._joined_seq(event);
    if inbox_seq is null then
      text := event.data ->> 'text';
      data := jsonb_build_object('origin', coalesce(event.data ->> 'origin', 'system'))
        || noeta._if_any('attachments', event.data -> 'attachments');
    else
      select
        m.text, jsonb_build_object('origin', m.origin) || noeta._if_any('attachments', m.attachments)
        || case when inbox_seq > 0 then jsonb_build_object('inbox_seq', inbox_seq, 'sender', m.sender) else '{}' end
      into text, data from noeta._message(event.task_id, inbox_seq) m;
    end if;

  when 'ModelReplied' then
    role := 'assistant';
    select
      coalesce(string_agg(part ->> 'text', '') filter (where part ->> 'type' = 'text'), ''),
      jsonb_build_object(
        'calls', coalesce(jsonb_agg(part - '{type,provider}'::text[]) filter (where part ->> 'type' = 'call'), '[]'),
        'interrupted', event.data ? 'interrupted', 'model', event.data -> 'model', 'usage', event.data -> 'usage'
      ) || noeta._if_any(
        'thinking', to_jsonb(string_agg(part ->> 'text', '') filter (where part ->> 'type' = 'thinking'))
      )
    into text, data
    from jsonb_path_query(event.data, '$.parts[*]') part;

  when 'ToolFinished' then
    role := 'tool';
    text := event.data ->> 'content';
    data := event.data - '{content,attachments}'::text[] || noeta._if_any('attachments', event.data -> 'attachments');

  when 'core/notice' then
    role := 'notice';
    text := event.data ->> 'text';
    data := jsonb_build_object('origin', event.data -> 'origin', 'reason', event.data -> 'reason');

  when 'Compacted' then
    role := 'summary';
    text := event.data ->> 'summary';
    data := jsonb_build_object('through', event.data -> 'through');

  when 'TurnEnded' then
    role := 'turn_end';
    text := event.data #>> '{error,message}';
    data := event.data;

  when 'TaskRetried' then
    role := 'retry';
    data := '{}';

  else
    -- Recovery ends an unattended or cancelled task with no worker there to close its calls.
    return query
    with reply as (
      select e.seq, e.data from noeta._remembered(event.task_id, 0, event.seq, '{ModelReplied}', 1, true) e
    )
    select
      'tool', 'The task ended before this call had a result.',
      jsonb_build_object('call_id', call -> 'call_id', 'name', call -> 'name', 'outcome', 'unknown')
    from reply, jsonb_path_query(reply.data, '$.parts[*] ? (@.type == "call")') call
    where not exists (
      select from noeta._event e
      where e.task_id = event.task_id and e.seq between reply.seq and event.seq and e.type = 'ToolFinished'
        and e.data -> 'call_id' = call -> 'call_id'
    );
    role := 'task_end';
    text := event.data #>> '{error,message}';
    data := event.data;
  end case;
  return next;
end
$$;
