create function noeta.next_due(queue text default 'default', kinds text[] default null, options jsonb default '{}')
returns interval
language plpgsql as $$
declare
  speaks smallint := noeta._protocol('(none)', noeta._object('(none)', 'options', coalesce(options, '{}'), '{protocol}'));
begin
  return least(
    (
      select t.ready_at from noeta._task t
      where t.queue = next_due.queue and t.status = 'ready' and t.lane = 0 and (kinds is null or t.kind = any(kinds))
        and t.protocol <= speaks
      order by t.priority desc, t.ready_at limit 1
    ),
    (select noeta._now() from noeta._open_lanes(queue, kinds, speaks, 1)),
    (
      select coalesce(t.lease_until, t.ready_at) from noeta._task t
      where t.queue = next_due.queue and t.status <> 'ready' and coalesce(t.lease_until, t.ready_at) is not null
        and (kinds is null or t.kind = any(kinds))
      order by coalesce(t.lease_until, t.ready_at) limit 1
    )
  ) - noeta._now();
end
$$;

comment on function noeta.next_due is
'How long a worker may sleep: the time until a task of this queue falls due or a lease lapses, or null if none will.
Zero or less after an empty `claim` means that a claimable task is locked by a transaction, whose end may send no
notification: try again shortly. `kinds` and `options` are as for `claim`.';
