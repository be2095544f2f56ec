-- The earliest time, within a span, at which a task of this kind falls due or loses its lease.
create function noeta._first_due(queue text, kind text, since timestamptz, until timestamptz)
returns table (due_at timestamptz)
language sql stable as $$
  select coalesce(t.lease_until, t.ready_at) from noeta._task t
  where t.queue = _first_due.queue and t.kind = _first_due.kind and t.status <> 'ready'
    and coalesce(t.lease_until, t.ready_at) between since and until
  order by coalesce(t.lease_until, t.ready_at) limit 1
$$;
