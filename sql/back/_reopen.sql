-- Makes a locked task ready to go on from what its log says, once a retry or a fork has been logged.
create function noeta._reopen(task_id text) returns void
language plpgsql as $$
declare
  task noeta._state := noeta._close_wait((noeta._load(array[task_id], patient => true))[1]);
begin
  task.status := 'ready';
  task.ready_at := noeta._now();
  task.outcome := null;
  task.ended_at := null;
  task.cancel_seq := null;
  task.interrupt_seq := null;
  task.in_doubt := null;
  task.interrupted := false;
  task.seals := 0;
  task.kept_lost := task.kept_lost or task.kept;
  task.kept := false;
  task.closed := exists (
    select from noeta._standing(task_id, task.log_from, task.seq + 1) r where r.type = 'InboxClosed'
  );

  task := noeta._arm_timeout(noeta._touch(task, task.ready_at));
  if task.unique_key is not null and not task.closed and noeta._take_key(task, null) is not null then
    raise 'task %: another task has its unique key now', task_id using errcode = '22023';
  end if;

  -- A worker that does not fold the log gets the inputs of its last attempt again. A stop did not end an attempt.
  task.inbox_read_seq := noeta._taken_before(task_id, coalesce((
    select e.seq from noeta._event e
    where e.task_id = task.task_id and e.seq > task.log_from and e.type = 'Waiting' and not (
      e.data = '{"on": "message", "only": true}' and exists (
        select from noeta._event notice
        where notice.task_id = e.task_id and notice.seq = e.seq - 1 and notice.type = 'core/notice'
          and notice.data ->> 'origin' = 'system' and notice.data ? 'reason'
      )
    )
    order by e.seq desc limit 1
  ), task.log_from));

  insert into noeta._timer select m.* from noeta._timers_before(task_id, task.seq + 1, task.inbox_seq) m;
  task.timer_at := (select min(t.fire_at) from noeta._timer t where t.task_id = task.task_id);

  perform noeta._save(array[noeta._announce(task)]);
end
$$;
