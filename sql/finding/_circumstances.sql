-- What the views do not say of a task, and the console needs to explain it. Null if the caller has no such task.
-- Every reader may call this, so of other tenants it tells only whether they keep a worker or a key's place busy.
create function noeta._circumstances(task_id text) returns jsonb
language plpgsql stable security definer
set search_path = pg_catalog, pg_temp set enable_seqscan = off set enable_bitmapscan = off set jit = off as $$
declare
  task noeta._state;
  facts jsonb;
  their_kinds text[];
begin
  select t.* into task from noeta._state t where t.task_id = _circumstances.task_id;
  if not found then
    return null;
  end if;

  facts := jsonb_build_object(
    'log_from', task.log_from, 'forked_seq', task.forked_seq, 'cancel_seq', task.cancel_seq, 'timeout', task.timeout,
    'key_limit', task.concurrency_limit, 'interrupted', task.interrupted,
    'in_flight', jsonb_path_query_array(task.in_flight, '$[*].name'),
    'misfit', exists (select from noeta._misfit m where m.task_id = task.task_id and m.epoch = task.epoch)
  );
  if task.status = 'ended' then
    return facts;
  end if;

  if task.lane <> 0 and task.holder is null and noeta._held_in(task.lane) >= task.concurrency_limit then
    facts := facts || jsonb_build_object('key_holders', array(
      select t.task_id from noeta._state t where t.lane = task.lane and t.lane <> 0 and t.holder is not null
      union all
      select t.task_id from noeta._state t where t.held_lane = task.lane
      limit 5
    ));
  end if;

  -- A worker with no room makes no claims, so its entry runs out. It shows by its leases instead, which end before
  -- most waits do.
  select array_agg(distinct kind) into their_kinds from noeta._worker w, unnest(w.kinds) kind
  where w.queue = task.queue and task.kind = any(w.kinds) and w.speaks >= task.protocol;
  return facts || jsonb_build_object('workers', case
    when exists (
      select from noeta._worker w
      where w.queue = task.queue and task.kind = any(w.kinds) and w.speaks >= task.protocol
        and w.until > clock_timestamp()
    ) then 'asking'
    when exists (
      select from unnest(coalesce(their_kinds, array[task.kind])) k (kind), lateral (
        select t.holder from noeta._task t
        where t.queue = task.queue and t.kind = k.kind and t.status <> 'ready'
          and coalesce(t.lease_until, t.ready_at) > (select noeta._now())
        order by coalesce(t.lease_until, t.ready_at) limit 1000
      ) soon
      where soon.holder is not null
    ) then case when their_kinds is null and task.protocol > 1 then 'too_old' else 'busy' end
    when exists (select from noeta._worker w where w.queue = task.queue and w.until > clock_timestamp())
      then 'other_kinds'
    else 'none'
  end);
end
$$;
