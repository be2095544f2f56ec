-- A task as the rules see it. This view's row is their type, and reading it is the one way to load one; _save is the
-- one way to write one. So how a task is stored can change without them. tables.sql says what the fields mean.
--
-- It has only the tasks of the caller's tenant, so to every rule another tenant's does not exist.
--
-- A new field goes last, here and in _save. A test fails if a change to some field would not be saved.
create view noeta._state as
select
  t.ctid as place,                    -- Where the row is, which holds for as long as it is locked and not yet saved.
  null::noeta._entry[] as new_events, -- Gathers the events that _save will write.
  null::jsonb as inputs,              -- The items that _take has just handed to its holder.
  t.task_id, t.kind, t.queue, t.status, t.outcome, t.stopped, t.unattended, t.labels, t.created_at, t.ended_at,
  t.ready_at,
  t.lane, t.priority, t.concurrency_limit, t.concurrency_key,
  t.root_id, t.parent_id, t.group_id, t.depth, t.has_children,
  t.holder, t.epoch, t.lease_until, t.kept, t.kept_lost, t.protocol,
  t.interrupted, t.seals, t.in_flight, t.in_doubt, t.baseline_seq,
  t.seq, t.snapshot_seq, t.watched_until,
  t.inbox_seq, t.taken_seq, t.handed_seq, t.inbox_read_seq, t.cancel_seq, t.interrupt_seq,
  t.wait_seq, t.wait_only, t.idle, t.deadline, t.blockers, t.met_seq, t.woken, t.timer_at, t.has_requests,
  t.log_from, t.closed,
  t.tenant, t.share, t.context, t.holds, t.held_lane, t.unique_key, t.timeout, t.timeout_at, t.active_at,
  t.forked_seq
from noeta._task t
where case when (select noeta._scope()) is null then true else t.tenant = (select noeta._scope()) end;
