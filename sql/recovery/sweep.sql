create function noeta.sweep(max_tasks int default 1000) returns table (lapsed int, due int)
language plpgsql as $$
declare
  queue text := '';
  done record;
begin
  perform noeta._require_no_scope('sweep');
  if (max_tasks >= 1) is not true then
    raise 'max_tasks must be 1 or more, not %', max_tasks using errcode = '22023';
  end if;

  lapsed := 0;
  due := 0;
  while lapsed + due < max_tasks loop
    queue := noeta._next_queue(queue);
    exit when queue is null;
    perform noeta._time_out(queue, noeta._now());
    done := noeta._promote(queue, noeta._kinds_in(queue), '-infinity', max_tasks - lapsed - due);
    lapsed := lapsed + done.lapsed;
    due := due + done.due;
  end loop;

  delete from noeta._renewal r where r.task_id = any(array(
    select old.task_id from noeta._renewal old where old.lease_until < noeta._now()
    limit max_tasks for update skip locked
  ));
  delete from noeta._floor f where f.ctid = any(array(
    select old.ctid from noeta._floor old where old.at < clock_timestamp() - interval '1 hour' for update skip locked
  ));
  delete from noeta._worker w where w.ctid = any(array(
    select old.ctid from noeta._worker old where old.until < clock_timestamp() - interval '1 hour'
    for update skip locked
  ));
  perform noeta._drop_old_turns(max_tasks);
  perform noeta._drop_dead_text(max_tasks);
  return next;
end
$$;

comment on function noeta.sweep is
'Returns up to `max_tasks` lapsed claims and due waits, of every queue, to `ready`, and counts them. It only keeps the
views truthful: `claim` does the same for its own queue, and seals and sets `kept_lost` alike either way. It also cancels
tasks that have timed out. Workers call it now and then; pg_cron can too.';
