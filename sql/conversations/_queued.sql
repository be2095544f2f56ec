-- The inbox seq of the message that a MessageAdded adds, if it names one.
create function noeta._joined_seq(event noeta._event) returns bigint
language sql immutable as $$
  select case when event.data ->> 'inbox_seq' ~ '^[0-9]{1,18}$' then (event.data ->> 'inbox_seq')::bigint end
$$;

-- An item that is a message, as people read it. Seq 0 is the task's input.
create function noeta._message(
  task_id text, inbox_seq bigint, out text text, out origin text, out attachments jsonb, out sender jsonb
)
language plpgsql stable as $$
begin
  if inbox_seq = 0 then
    select e.data ->> 'input', case when e.data ? 'parent_id' then 'task' else 'person' end into text, origin
    from noeta._event e where e.task_id = _message.task_id and e.seq = 1;
    return;
  end if;

  select coalesce(i.item ->> 'message', i.item ->> 'text'), i.item -> 'attachments', i.sender, case
    when i.item ->> 'type' = 'TimerFired' then 'timer'
    when i.sender ->> 'task_id' = i.task_id then 'system'
    when i.sender ? 'task_id' then 'task'
  end
  into text, attachments, sender, origin
  from noeta._inbox i where i.task_id = _message.task_id and i.seq = inbox_seq;
  origin := coalesce(origin, 'person');
end
$$;

-- The messages that have yet to join a conversation, in order.
create function noeta._queued(task noeta._state) returns table (inbox_seq bigint, timing text, wake boolean)
language plpgsql stable as $$
declare
  event noeta._event;
  queued_from bigint;
  joined bigint[] := array[]::bigint[];
begin
  -- The last message to join says where the queue begins. Later ones may have overtaken it, but not before it was taken.
  for event in
    select e.* from noeta._event e
    where e.task_id = task.task_id and e.seq >= task.log_from
      and e.type in ('MessageAdded', 'InputTaken', 'TaskRewound', 'TaskRestarted')
    order by e.seq desc
  loop
    if event.type in ('TaskRewound', 'TaskRestarted') then
      queued_from := greatest(queued_from, (event.data -> 'through')::bigint + 1);
      exit;
    elsif event.type = 'InputTaken' then
      exit when (event.data -> 'through')::bigint < queued_from;
    elsif noeta._joined_seq(event) is not null then
      joined := array_append(joined, noeta._joined_seq(event));
      queued_from := coalesce(queued_from, noeta._amount(event.data -> 'queued_from')::bigint, joined[1] + 1);
    end if;
  end loop;

  if coalesce(queued_from, 0) = 0 and 0 <> all(joined) and (noeta._message(task.task_id, 0)).text ~ '\S' then
    return query select 0::bigint, 'next_turn', true;
  end if;
  return query
  select i.seq, coalesce(i.item ->> 'when', 'next_turn'), i.wake from noeta._inbox i
  where i.task_id = task.task_id and i.seq >= coalesce(queued_from, 0) and i.seq <> all(joined)
    and noeta._is_message(i.item)
    and (i.item ? 'attachments' or coalesce(i.item ->> 'message', i.item ->> 'text') ~ '\S')
  order by i.seq;
end
$$;
