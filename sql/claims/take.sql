create function noeta.take(task_id text, epoch bigint, after_seq bigint default null)
returns table (seq bigint, inputs jsonb, events jsonb, more boolean, cancelled boolean, status text, now timestamptz)
language plpgsql as $$
declare
  before noeta._state := noeta._fence(task_id, (noeta._load(array[task_id], patient => true))[1], epoch);
  task noeta._state := before;
begin
  if after_seq not between 0 and task.seq then
    raise 'task %: after_seq must be between 0 and %, not %', task_id, task.seq, after_seq using errcode = '22023';
  end if;

  now := noeta._now();
  task := noeta._take(task, now);
  if task.seq > before.seq or task.handed_seq > before.handed_seq then
    task.status := 'running';
    task.ready_at := null;
    perform noeta._save(array[task]);
  end if;

  events := '[]';
  if after_seq < task.seq then
    select part.seq, part.events into seq, events
    from noeta._log_part(task_id, greatest(after_seq, task.log_from - 1)) part;
  end if;
  seq := coalesce(seq, task.seq);
  inputs := task.inputs;
  more := seq < task.seq or task.handed_seq < task.inbox_seq;
  cancelled := task.cancel_seq is not null;
  status := task.status;
  return next;
end
$$;

comment on function noeta.take is
'Takes input in the middle of a claim, as `claim` does at its start, behind the same fence as `append`. `inputs` has the
items not yet handed to this holder. With `after_seq`, `events` has what follows that seq, so a call whose reply was
lost can be repeated, and `after_seq => 0` reads the log from its start, or its last restart. While `more` is set, call
again with the `seq` returned. A kept task that takes something is `running` until it waits again.';
