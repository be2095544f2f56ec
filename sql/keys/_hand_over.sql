-- Frees the key of a task that is ending with these items unread. Those that came after a start was given this task
-- were sent in the belief that it would see them. So that start happens now, as if it had come a moment later, and they
-- go to the new task. Returns what TaskEnded says of that.
--
-- The first of them is the new task's own, and is not handed over again. So a chain of tasks that read nothing ends.
create function noeta._hand_over(task noeta._state, unread bigint[]) returns jsonb
language plpgsql as $$
declare
  freed noeta._unique := noeta._free_key(task);
  successor text;
  given bigint[];
  seqs bigint[] := array(select seq from unnest(unread) seq where seq > freed.joined_seq order by seq);
begin
  if seqs = '{}' then
    return null;
  end if;

  successor := noeta._create_task(freed.spec, null::noeta._state, null::noeta._state);
  perform noeta._share_files(task.task_id, successor, array(
    select a ->> 'id' from noeta._inbox i, jsonb_array_elements(i.item -> 'attachments') a
    where i.task_id = task.task_id and i.seq = any(seqs)
  ), 1);
  -- Their senders were checked as they came, and another tenant's task may have one of those ids by now.
  given := noeta._deliver(array(
    select (successor, i.item, i.dedupe_key, i.wake, false, i.sender - 'task_id')::noeta._delivery from noeta._inbox i
    where i.task_id = task.task_id and i.seq = any(seqs) order by i.seq
  ));
  update noeta._inbox i set sender = original.sender
  from unnest(seqs, given) pair (old_seq, new_seq), noeta._inbox original
  where original.task_id = task.task_id and original.seq = pair.old_seq and original.sender ? 'task_id'
    and i.task_id = successor and i.seq = pair.new_seq;
  -- If this task is retried, it must not read them too.
  update noeta._inbox i set sender = i.sender || jsonb_build_object('handed_to', successor)
  where i.task_id = task.task_id and i.seq = any(seqs);
  update noeta._unique u set joined_seq = 1, spec = freed.spec
  where u.tenant = freed.tenant and u.kind = freed.kind and u.key = freed.key;
  return jsonb_build_object('to', successor, 'seqs', seqs);
end
$$;
