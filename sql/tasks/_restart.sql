-- Begins a held task's log afresh, with a new input. Its inbox and its live children stay.
create function noeta._restart(task noeta._state, restart jsonb) returns noeta._state
language plpgsql as $$
declare
  id text := task.task_id;
  unread jsonb := coalesce(noeta._field(id, restart, 'unread', 'object'), '{}');
begin
  restart := noeta._object(id, 'restart', restart, '{input,unread}');
  perform noeta._count(id, 'each first seq in unread', u -> 0), noeta._count(id, 'each last seq in unread', u -> 1)
  from jsonb_each(unread) each (name, u);
  if task.cancel_seq is not null then
    raise 'task %: it is cancelled, so it cannot restart', id using errcode = 'NT007';
  elsif task.closed or task.in_doubt is not null then
    raise 'task %: it cannot restart with %', id,
      case when task.closed then 'its inbox closed' else 'an activity in doubt' end using errcode = '22023';
  end if;

  if task.snapshot_seq is not null then
    delete from noeta._snapshot s where s.task_id = id;
    task.snapshot_seq := null;
  end if;
  if task.timer_at is not null then
    delete from noeta._timer t where t.task_id = id;
    task.timer_at := null;
  end if;
  if task.has_requests then
    perform noeta._close_requests(task);
    delete from noeta._request r where r.task_id = id;
    task.has_requests := false;
  end if;

  task := noeta._log(noeta._land(noeta._give_up_wait(task)), 'TaskRestarted', noeta._payload(
    id, 'the input', jsonb_build_object(
      'input', restart -> 'input', 'unread', unread, 'through', task.taken_seq, 'concurrency', task.concurrency_key,
      'tenant', task.tenant, 'context', task.context
    )
  ));
  task.log_from := task.seq;
  task.inbox_read_seq := task.handed_seq;
  task.status := 'running';
  task.seals := 0;
  task.protocol := greatest(task.protocol, 2);
  insert into noeta._restarted (task_id, seq, at) values (id, task.seq, noeta._now());
  return noeta._touch(task, noeta._now());
end
$$;
