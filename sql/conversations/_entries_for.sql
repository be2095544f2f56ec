-- What one event of an agent's log adds to its transcript.
create function noeta._entries_for(event noeta._event) returns table (role text, text text, data jsonb)
language plpgsql stable as $$
declare
  taken noeta._inbox;
begin
  -- Any handler may log these types, in any shape.
  if jsonb_typeof(event.data) <> 'object' then
    return;
  end if;

  case event.type
  when 'MessageAdded' then
    role := 'user';
    if event.data -> 'inbox_seq' = '0' then
      select
        e.data ->> 'input', jsonb_build_object('origin', case when e.data ? 'parent_id' then 'task' else 'person' end)
      into text, data
      from noeta._event e where e.task_id = event.task_id and e.seq = 1;
    elsif event.data ->> 'inbox_seq' ~ '^[0-9]{1,18}$' then
      select i.* into taken from noeta._inbox i
      where i.task_id = event.task_id and i.seq = (event.data ->> 'inbox_seq')::bigint;
      text := coalesce(taken.item ->> 'message', taken.item ->> 'text');
      data := jsonb_build_object('inbox_seq', taken.seq, 'sender', taken.sender, 'origin', case
        when taken.item ->> 'type' = 'TimerFired' then 'timer'
        when taken.sender ->> 'task_id' = event.task_id then 'system'
        when taken.sender ? 'task_id' then 'task'
        else 'person'
      end);
    else
      text := event.data ->> 'text';
      data := '{"origin": "system"}';
    end if;

  when 'ModelReplied' then
    role := 'assistant';
    select
      coalesce(string_agg(part ->> 'text', '') filter (where part ->> 'type' = 'text'), ''),
      jsonb_build_object(
        'calls', coalesce(jsonb_agg(part - '{type,provider}'::text[]) filter (where part ->> 'type' = 'call'), '[]'),
        'interrupted', event.data ? 'interrupted', 'model', event.data -> 'model', 'usage', event.data -> 'usage'
      )
    into text, data
    from jsonb_path_query(event.data, '$.parts[*]') part;

  when 'ToolFinished' then
    role := 'tool';
    text := event.data ->> 'content';
    data := event.data - 'content';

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

  else
    -- Recovery ends an unattended or cancelled task with no worker there to close its calls.
    return query
    with reply as (
      select e.seq, e.data from noeta._event e
      where e.task_id = event.task_id and e.type = 'ModelReplied' order by e.seq desc limit 1
    )
    select
      'tool', 'The task ended before this call had a result.',
      jsonb_build_object('call_id', call -> 'call_id', 'name', call -> 'name', 'outcome', 'unknown')
    from reply, jsonb_path_query(reply.data, '$.parts[*] ? (@.type == "call")') call
    where not exists (
      select from noeta._event e
      where e.task_id = event.task_id and e.seq > reply.seq and e.type = 'ToolFinished'
        and e.data -> 'call_id' = call -> 'call_id'
    );
    role := 'task_end';
    text := event.data #>> '{error,message}';
    data := event.data;
  end case;
  return next;
end
$$;
