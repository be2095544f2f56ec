-- Writes locked tasks and their new events, in one statement each, and tells those who watch them.
create function noeta._save(tasks noeta._task[]) returns void
language plpgsql as $$
declare
  now timestamptz := noeta._now();
  task noeta._task;
  logged boolean := false;
begin
  -- Every row exists. As an upsert, this leaves the planner no join to get wrong while the table is still small.
  insert into noeta._task select * from unnest(tasks)
  on conflict (task_id) do update set
    status = excluded.status, outcome = excluded.outcome, stopped = excluded.stopped, ready_at = excluded.ready_at,
    has_children = excluded.has_children, holder = excluded.holder, epoch = excluded.epoch,
    lease_until = excluded.lease_until, kept = excluded.kept, kept_lost = excluded.kept_lost,
    interrupted = excluded.interrupted, seals = excluded.seals, in_flight = excluded.in_flight,
    baseline_seq = excluded.baseline_seq, seq = excluded.seq, snapshot_seq = excluded.snapshot_seq,
    inbox_seq = excluded.inbox_seq, taken_seq = excluded.taken_seq, handed_seq = excluded.handed_seq,
    inbox_read_seq = excluded.inbox_read_seq, cancel_seq = excluded.cancel_seq, interrupt_seq = excluded.interrupt_seq,
    wait_seq = excluded.wait_seq, wait_only = excluded.wait_only, idle = excluded.idle, deadline = excluded.deadline,
    blockers = excluded.blockers, met_seq = excluded.met_seq, woken = excluded.woken, timer_at = excluded.timer_at,
    has_requests = excluded.has_requests, labels = excluded.labels, ended_at = excluded.ended_at,
    protocol = excluded.protocol, in_doubt = excluded.in_doubt;

  foreach task in array tasks loop
    continue when task.new_events is null;
    logged := true;
    if task.watched_until > now then
      perform noeta._notify(noeta._task_channel(task.task_id), task.task_id);
    end if;
  end loop;

  if logged then
    insert into noeta._event (task_id, seq, type, data, epoch, at, bytes)
    select t.task_id, e.seq, e.type, e.data, t.epoch, now, octet_length(e.data::text)
    from unnest(tasks) t, unnest(t.new_events) e;
  end if;
end
$$;
