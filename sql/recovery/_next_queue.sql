-- The next queue, by name, that has a claim or a due time. One index probe, however many tasks wait.
create function noeta._next_queue(after text) returns text
language sql stable as $$
  select t.queue from noeta._task t
  where t.queue > after and t.status <> 'ready' and coalesce(t.lease_until, t.ready_at) is not null
  order by t.queue limit 1
$$;
