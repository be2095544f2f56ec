-- Writes locked tasks and their new events, in one statement each, and tells those who watch them.
create function noeta._save(tasks noeta._state[]) returns void
language plpgsql as $$
declare
  now timestamptz := noeta._now();
  saved bigint;
  task noeta._state;
  logged boolean := false;
begin
  -- By place, which leaves the planner no join to get wrong while the table is still small.
  update noeta._task t set (
    task_id, kind, queue, status, outcome, stopped, unattended, labels, created_at, ended_at, ready_at,
    lane, priority, concurrency_limit, concurrency_key,
    root_id, parent_id, group_id, depth, has_children,
    holder, epoch, lease_until, kept, kept_lost, protocol,
    interrupted, seals, in_flight, in_doubt, baseline_seq,
    seq, snapshot_seq, watched_until,
    inbox_seq, taken_seq, handed_seq, inbox_read_seq, cancel_seq, interrupt_seq,
    wait_seq, wait_only, idle, deadline, blockers, met_seq, woken, timer_at, has_requests,
    log_from, closed,
    tenant, share, context, holds, held_lane, unique_key, timeout, timeout_at, active_at,
    forked_seq
  ) = (
    s.task_id, s.kind, s.queue, s.status, s.outcome, s.stopped, s.unattended, s.labels, s.created_at, s.ended_at,
    s.ready_at,
    s.lane, s.priority, s.concurrency_limit, s.concurrency_key,
    s.root_id, s.parent_id, s.group_id, s.depth, s.has_children,
    s.holder, s.epoch, s.lease_until, s.kept, s.kept_lost, s.protocol,
    s.interrupted, s.seals, s.in_flight, s.in_doubt, s.baseline_seq,
    s.seq, s.snapshot_seq, s.watched_until,
    s.inbox_seq, s.taken_seq, s.handed_seq, s.inbox_read_seq, s.cancel_seq, s.interrupt_seq,
    s.wait_seq, s.wait_only, s.idle, s.deadline, s.blockers, s.met_seq, s.woken, s.timer_at, s.has_requests,
    s.log_from, s.closed,
    s.tenant, s.share, s.context, s.holds, s.held_lane, s.unique_key, s.timeout, s.timeout_at, s.active_at,
    s.forked_seq
  )
  from unnest(tasks) s where t.ctid = s.place;
  get diagnostics saved = row_count;
  if saved <> cardinality(tasks) then
    raise 'task %: it, or another in this call, was to be saved twice', tasks[1].task_id using errcode = '22023';
  end if;

  foreach task in array tasks loop
    continue when task.new_events is null;
    logged := true;
    if task.watched_until > now then
      perform noeta._tell('task', task.task_id, task.task_id);
    end if;
  end loop;

  if logged then
    insert into noeta._event (task_id, seq, type, data, epoch, at, bytes)
    select t.task_id, e.seq, e.type, e.data, t.epoch, now, octet_length(e.data::text)
    from unnest(tasks) t, unnest(t.new_events) e;
  end if;
end
$$;
