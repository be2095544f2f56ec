-- Ends locked tasks that are to be deleted, with no clean-up and no event, and frees all that they hold. This goes past
-- the rules, since no log is left to agree with, and so that a tree of any size takes a few statements.
create function noeta._halt(task_ids text[]) returns void
language plpgsql as $$
declare
  now timestamptz := noeta._now();
  task noeta._state;
  lanes bigint[] := array[]::bigint[];
begin
  -- The lock that deleting will need. Taken after the update, it would make renew and stream wait, and not skip.
  perform from noeta._task t where t.task_id = any(task_ids) for update;
  -- Before the other tables, as in _delete.
  delete from noeta._restarted r where r.task_id = any(task_ids);

  for task in
    select t.* from noeta._state t
    where t.task_id = any(task_ids) and t.outcome is null and (
      t.holder is not null or t.held_lane is not null or t.watched_until > now or t.has_requests
      or t.stopped is not null or t.unique_key is not null
    )
  loop
    if task.holder is not null then
      perform noeta._tell('worker', task.holder, task.task_id);
    end if;
    if task.watched_until > now then
      perform noeta._tell('task', task.task_id, task.task_id);
    end if;
    if task.has_requests or task.stopped is not null then
      perform noeta._tell('requests', '', task.task_id);
    end if;
    if task.unique_key is not null then
      perform noeta._free_key(task);
    end if;
    lanes := array_append(lanes, coalesce(task.held_lane, task.lane));
  end loop;

  update noeta._task t set
    seq = 0, epoch = t.epoch + 1, status = 'ended', outcome = coalesce(t.outcome, 'cancelled'),
    ended_at = coalesce(t.ended_at, now), active_at = coalesce(t.active_at, t.ended_at, t.created_at),
    holder = null, lease_until = null, kept = false, held_lane = null, in_flight = null, in_doubt = null,
    stopped = null, wait_seq = null, ready_at = null, timer_at = null, timeout_at = null
  where t.task_id = any(task_ids);

  delete from noeta._request r where r.task_id = any(task_ids);
  delete from noeta._timer m where m.task_id = any(task_ids);
  delete from noeta._activity a where a.task_id = any(task_ids);
  delete from noeta._snapshot s where s.task_id = any(task_ids);
  delete from noeta._misfit m where m.task_id = any(task_ids);
  perform noeta._announce_room(array(select distinct lane from unnest(lanes) lane where lane <> 0));
end
$$;
