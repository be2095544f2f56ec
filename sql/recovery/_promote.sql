-- Makes up to "most" lapsed claims and due waits ready, for some kinds of a queue, and counts them. It takes each
-- kind's oldest first, and none from before "since".
create function noeta._promote(queue text, kinds text[], since timestamptz, most int, out lapsed int, out due int)
language plpgsql as $$
declare
  now timestamptz := noeta._now();
  task noeta._state;
  changed noeta._state[];
begin
  lapsed := 0;
  due := 0;

  -- "for update", unlike every other lock here, conflicts with the "for key share" that guards a renewal.
  for task in
    select found.* from (select distinct unnest(kinds)) k (kind), lateral (
      select t.* from noeta._state t
      where t.queue = _promote.queue and t.kind = k.kind and t.status <> 'ready'
        and coalesce(t.lease_until, t.ready_at) between since and now
      order by coalesce(t.lease_until, t.ready_at)
      for update skip locked
    ) found
  loop
    if task.holder is null then
      task.status := 'ready';
      due := due + 1;
    else
      task := noeta._lapse(task, now);
      lapsed := lapsed + (task.holder is null)::int;
    end if;
    changed := array_append(changed, task);
    exit when lapsed + due >= most;
  end loop;

  if changed is not null then
    perform noeta._save(changed);
  end if;
  if lapsed + due > 0 then
    perform noeta._notify(noeta._channel('queue', queue), 'ready');
  end if;
end
$$;
