-- Where the turn with this name stands: "current" if it is open or is the next to begin, "queued" if it is behind
-- another, and otherwise "over".
create function noeta._turn_status(task noeta._state, turn bigint) returns text
language plpgsql stable as $$
declare
  names bigint[] := noeta._open_turn(task);
  queue record;
begin
  if turn = any(names) then
    return 'current';
  end if;

  select bool_or(q.inbox_seq = turn) as has_it, bool_or(q.inbox_seq < turn and q.wake) as has_earlier into queue
  from noeta._queued(task) q;
  if queue.has_it then
    return case when names is null and not queue.has_earlier then 'current' else 'queued' end;
  elsif turn = 0 and (noeta._message(task.task_id, 0)).text is not null or exists (
    select from noeta._inbox i where i.task_id = task.task_id and i.seq = turn and noeta._is_message(i.item)
  ) then
    return 'over';
  end if;
  raise 'task %: it has no turn %', task.task_id, turn
    using errcode = '22023', hint = 'A turn''s name is what noeta.say returned, or 0 for the task''s input.';
end
$$;
