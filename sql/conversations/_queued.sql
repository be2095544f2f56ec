-- The messages that have yet to join a conversation, in order.
create function noeta._queued(task noeta._state) returns table (inbox_seq bigint, timing text, wake boolean)
language plpgsql stable as $$
declare
  event noeta._event;
  queued_from bigint;
  has_begun boolean := false;
  joined bigint[] := array[]::bigint[];
begin
  -- The last message to join says where the queue begins. Later ones may have overtaken that, once it was taken.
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
    elsif noeta._joined_seq(event) is null then
      has_begun := has_begun or event.epoch > 0;
    else
      has_begun := true;
      joined := array_append(joined, noeta._joined_seq(event));
      queued_from := coalesce(queued_from, noeta._amount(event.data -> 'queued_from')::bigint, joined[1] + 1);
    end if;
  end loop;

  -- The input comes before any message but those of a history, or never: a workflow's is no message.
  if queued_from is null and not has_begun and not noeta._is_blank((noeta._message(task.task_id, 0)).text)
    and not noeta._has_steps(task) then
    return query select 0::bigint, 'next_turn', true;
  end if;
  return query
  select i.seq, coalesce(i.item ->> 'when', 'next_turn'), i.wake from noeta._inbox i
  where i.task_id = task.task_id and i.seq >= coalesce(queued_from, 0) and i.seq <> all(joined)
    and noeta._is_message(i.item)
    and (i.item ? 'attachments' or not noeta._is_blank(coalesce(i.item ->> 'message', i.item ->> 'text')))
  order by i.seq;
end
$$;
