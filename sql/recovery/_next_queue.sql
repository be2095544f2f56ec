-- The next queue, by name, that has a claim, a due time or a timeout. Two index probes, however many tasks wait.
create function noeta._next_queue(after text) returns text
language sql stable as $$
  select least((
    select t.queue from noeta._task t
    where t.queue > after and t.status <> 'ready' and coalesce(t.lease_until, t.ready_at) is not null
    order by t.queue limit 1
  ), (
    select t.queue from noeta._task t where t.queue > after and t.timeout_at is not null order by t.queue limit 1
  ))
$$;
