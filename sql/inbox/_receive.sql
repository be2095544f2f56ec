-- Puts one item into a locked, live task's inbox, and wakes the task if the item should.
create function noeta._receive(task noeta._state, delivery noeta._delivery) returns noeta._state
language plpgsql as $$
declare
  item jsonb := delivery.item;
  type text := item ->> 'type';
  now timestamptz := noeta._now();
  meets boolean := false;
  settled text[];
begin
  if type = 'Answer' then
    item := noeta._accept_answer(task, item);
    if item @> '{"decision": "allow"}' and item -> 'data' <> 'null' then
      task := noeta._note_edit(task, item);
    end if;
  elsif item ? 'resume' then
    if task.stopped is null or delivery.sender ? 'task_id' then
      raise 'task %: only a stopped task can be resumed, and only from outside any task', task.task_id
        using errcode = '22023';
    elsif (item #> '{resume,after_seq}')::bigint < task.wait_seq then
      raise 'task %: it has stopped again since seq %, so look at it first', task.task_id, item #> '{resume,after_seq}'
        using errcode = 'NT004';
    end if;
    item := item #- '{resume,after_seq}';
    if task.in_doubt is not null or item -> 'resume' ? 'activity' then
      settled := noeta._settle_doubt(task, item -> 'resume');
      item := jsonb_set(item, '{resume,settles}', to_jsonb(settled));
      task.in_doubt := noeta._without(task.in_doubt, settled);
      perform noeta._tell('requests', '', task.task_id);
    end if;
  elsif item ->> 'name' = 'core/budgets' and delivery.sender ->> 'task_id' = task.parent_id then
    task.protocol := greatest(task.protocol, 2);  -- An agent of 0.1.0 would spend as if it had none.
  elsif task.cancel_seq <= task.taken_seq and noeta._is_full_cancel(item) and not delivery.sender ? 'task_id' then
    -- Before the task has read the first, a second is only a repeat of it.
    item := item || '{"again": true}';
  end if;

  if item ? 'attachments' then
    task := noeta._needs_protocol_2(task, 'an attachment');
    item := noeta._accept_files(task, item, delivery.sender ->> 'task_id');
  end if;

  -- A wait that has been met and has woken the task is not read again.
  if task.wait_seq is not null and (task.met_seq is null or not task.woken) and (task.idle or type <> 'ChildEnded') then
    meets := noeta._meets(task, noeta._logged_wait(task.task_id, task.wait_seq), item, delivery.wake, delivery.sender);
  end if;

  if task.inbox_seq - task.taken_seq >= 100000 and type in ('Say', 'External')
    and not (meets and (delivery.wake or task.met_seq is null)) then
    raise 'task %: its inbox is full, at 100000 unread items', task.task_id using errcode = '54000';
  end if;

  task.inbox_seq := task.inbox_seq + 1;
  insert into noeta._inbox (task_id, seq, item, dedupe_key, wake, sender, at, bytes)
  values (
    task.task_id, task.inbox_seq, item, delivery.dedupe_key, delivery.wake, delivery.sender, now,
    octet_length(item::text)
  );

  if type = 'Say' then
    task := noeta._touch(task, now);
  elsif type = 'Cancel' then
    task := noeta._note_cancel(task, item);
  elsif type = 'ChildEnded' and item ->> 'child_id' = any(task.blockers) then
    task := noeta._await_children(task, noeta._logged_wait(task.task_id, task.wait_seq));
  end if;

  if meets then
    task.met_seq := least(task.met_seq, task.inbox_seq);
  end if;
  task.woken := task.woken or (delivery.wake and (meets or not task.wait_only));

  if task.woken and task.status = 'waiting' then
    task := noeta._settle(task, least(now, task.ready_at));
  end if;
  return task;
end
$$;
