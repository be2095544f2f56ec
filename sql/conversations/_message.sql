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
