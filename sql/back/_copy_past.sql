-- Creates a root task with another's log before a seq, from its last restart on, and the inbox that goes with that.
-- Returns false if the id is taken. It is one statement, so that a prune cannot take away half of what it reads.
create function noeta._copy_past(source noeta._state, before_seq bigint, new_id text) returns boolean
language plpgsql as $$
declare
  now timestamptz := noeta._now();
  missing bigint;
begin
  with past as materialized (
    select coalesce(max(e.seq), 1) as log_from, noeta._taken_before(source.task_id, before_seq - 1) as taken
    from noeta._event e where e.task_id = source.task_id and e.seq < before_seq and e.type = 'TaskRestarted'
  ),

  created as (
    insert into noeta._task as t (
      task_id, kind, queue, status, unattended, labels, created_at, ready_at, root_id, depth, epoch, protocol,
      priority, lane, concurrency_key, concurrency_limit, seq, log_from, inbox_seq, taken_seq, handed_seq,
      tenant, share, context, holds, timeout
    )
    select
      new_id, source.kind, source.queue, 'ready', source.unattended, '{}', now, now, new_id, 0, source.epoch,
      greatest(source.protocol, case
        when exists (select from noeta._standing(source.task_id, past.log_from, before_seq)) then 2
      end),
      source.priority, coalesce(source.held_lane, source.lane), source.concurrency_key, source.concurrency_limit,
      before_seq - 1, past.log_from, past.taken, past.taken, past.taken,
      source.tenant, source.share, source.context, source.holds, source.timeout
    from past
    on conflict do nothing
    returning t.log_from, t.taken_seq
  ),

  logged as (
    insert into noeta._event as copy (task_id, seq, type, data, epoch, at, bytes)
    select
      new_id, e.seq, e.type, case e.seq when 1 then e.data - '{parent_id,group,start_at,unique_key}'::text[] else e.data end,
      e.epoch, case e.seq when 1 then now else e.at end, e.bytes
    from created, noeta._event e
    where e.task_id = source.task_id and e.seq < before_seq and (e.seq = 1 or e.seq >= created.log_from)
    returning copy.seq
  ),

  received as (
    insert into noeta._inbox (task_id, seq, item, dedupe_key, wake, sender, at, bytes)
    select
      new_id, i.seq, i.item, i.dedupe_key, i.wake,
      case when i.sender ->> 'task_id' = source.task_id then jsonb_set(i.sender, '{task_id}', to_jsonb(new_id))
        else i.sender
      end,
      i.at, i.bytes
    from created, noeta._inbox i where i.task_id = source.task_id and i.seq <= created.taken_seq
  )

  select before_seq - created.log_from - (select count(*) from logged where logged.seq >= created.log_from)
  into missing from created;

  if missing > 0 then
    raise 'task %: its log before seq % has been pruned', source.task_id, before_seq using errcode = '22023';
  end if;
  return missing is not null;
end
$$;
