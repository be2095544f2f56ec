-- Claims locked, ready tasks if all of them are plain, and otherwise none. A plain one is small, lost no worker, was
-- never rewound, has no timer due, and has either no wait or one that is met. This is _grant and _take for them.
create function noeta._claim_plain(task_ids text[], worker text, lease interval)
returns table (
  task_id text, kind text, epoch bigint, seq bigint, inputs jsonb, snapshot jsonb, events jsonb, more boolean,
  cancelled boolean, kept_lost boolean, seals int, unattended boolean,
  snapshot_seq bigint, parent_id text, root_id text, depth int, lease_until timestamptz, now timestamptz, bytes bigint,
  tenant text, context jsonb
)
language plpgsql as $$
declare
  moment timestamptz := noeta._now();
  stamp text := noeta._iso(moment);
  -- Only an epoch that comes from the clock is sure not to be given again, if a crash loses this claim.
  new_epoch bigint := (date_part('epoch', clock_timestamp()) * 1e6)::bigint;
begin
  return query
  with found as materialized (
    select
      p.n, t.place, t.seq, log.events, inbox.items, log.bytes + coalesce(inbox.bytes, 0) as bytes,
      case when inbox.items is not null then
        jsonb_build_object('through', t.inbox_seq, 'at', stamp, 'items', inbox.items)
      end as taken,
      case when t.met_seq is not null then
        jsonb_build_object('wait_seq', t.wait_seq, 'inbox_seq', t.met_seq)
      end as woken
    from unnest(task_ids) with ordinality p (task_id, n),
      lateral (
        select t.ctid as place, t.seq, t.log_from, t.inbox_seq, t.taken_seq, t.wait_seq, t.met_seq from noeta._task t
        where t.task_id = p.task_id and not t.interrupted and t.seals = 0 and t.snapshot_seq is null
          and t.seq < t.log_from + 64 and not (t.holds and t.lane <> 0)
          and t.inbox_read_seq = t.taken_seq and t.inbox_seq <= t.taken_seq + 16 and t.epoch < new_epoch
          and (t.wait_seq is null or t.met_seq is not null) and (least(t.deadline, t.timer_at) <= moment) is not true
        offset 0
      ) t,
      lateral (
        select
          array_agg((e.seq, e.type, e.data)::noeta._entry) filter (where e.bytes <= 8192) as events,
          sum(e.bytes) as bytes, max(e.bytes) as largest, bool_or(e.type = 'TaskRewound') as is_rewound
        from (select * from noeta._event e where e.task_id = p.task_id and e.seq >= t.log_from order by e.seq) e
      ) log,
      lateral (
        select
          jsonb_agg(
            i.item || jsonb_build_object('seq', i.seq, 'sender', i.sender)
            || case when i.wake then '{}' else '{"wake": false}' end::jsonb
          ) filter (where i.bytes <= 8192) as items,
          sum(i.bytes) as bytes, max(i.bytes) as largest
        from (
          select * from noeta._inbox i
          where t.inbox_seq > t.taken_seq and i.task_id = p.task_id and i.seq > t.taken_seq order by i.seq
        ) i
      ) inbox
    where greatest(log.largest, inbox.largest) <= 8192 and log.bytes + coalesce(inbox.bytes, 0) <= 64 * 1024
      and not log.is_rewound
  ),

  granted as (
    update noeta._task t set
      status = 'running', holder = worker, epoch = new_epoch, lease_until = moment + lease,
      seq = t.seq + num_nonnulls(f.taken, f.woken), taken_seq = t.inbox_seq, handed_seq = t.inbox_seq,
      wait_seq = null, wait_only = false, idle = false, deadline = null, blockers = null, met_seq = null, woken = false
    from found f
    where t.ctid = f.place and (select count(*) from found) = cardinality(task_ids)
    returning
      f.n, f.seq as seq_before, f.events, f.items, f.taken, f.woken, f.bytes, t.task_id, t.kind, t.epoch, t.seq,
      t.cancel_seq, t.kept_lost, t.seals, t.unattended, t.parent_id, t.root_id, t.depth, t.tenant, t.context,
      case when t.watched_until > moment and t.seq > f.seq then noeta._tell('task', t.task_id, t.task_id) end
  ),

  logged as (
    insert into noeta._event (task_id, seq, type, data, epoch, at, bytes)
    select g.task_id, e.seq, e.type, e.data, g.epoch, moment, octet_length(e.data::text)
    from granted g,
      lateral (values (g.seq_before + 1, 'InputTaken', g.taken), (g.seq, 'TaskWoken', g.woken)) e (seq, type, data)
    where g.seq > g.seq_before and e.data is not null
  )

  select
    g.task_id, g.kind, g.epoch, g.seq, coalesce(g.items, '[]'), null::jsonb,
    to_jsonb(case when g.seq = g.seq_before then g.events else g.events || array_remove(array[
      case when g.taken is not null then (g.seq_before + 1, 'InputTaken', g.taken)::noeta._entry end,
      case when g.woken is not null then (g.seq, 'TaskWoken', g.woken)::noeta._entry end
    ], null) end),
    false, g.cancel_seq is not null, g.kept_lost, g.seals::int, g.unattended,
    null::bigint, g.parent_id, g.root_id, g.depth::int, moment + lease, moment, g.bytes, g.tenant, g.context
  from granted g order by g.n;
end
$$;
