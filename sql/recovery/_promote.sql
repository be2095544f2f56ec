-- Makes a queue's lapsed claims and due waits ready, oldest first, and counts them. A task with a concurrency key may
-- find no room, so up to "spare" of those do not count towards max_tasks: they must not hold up the tasks behind them.
create function noeta._promote(queue text, kinds text[], max_tasks int, spare int, out lapsed int, out due int)
language plpgsql as $$
declare
  now timestamptz := noeta._now();
  task noeta._task;
  changed noeta._task[];
  keyed int := 0;
begin
  lapsed := 0;
  due := 0;

  -- "for update", unlike every other lock here, conflicts with the "for key share" that guards a renewal.
  for task in
    select t.* from noeta._task t
    where t.queue = _promote.queue and t.status <> 'ready' and coalesce(t.lease_until, t.ready_at) <= now
      and (kinds is null or t.kind = any(kinds))
    order by coalesce(t.lease_until, t.ready_at)
    for update skip locked
  loop
    if task.holder is null then
      task.status := 'ready';
      due := due + 1;
    else
      task := noeta._lapse(task, now);
      lapsed := lapsed + (task.holder is null)::int;
    end if;
    changed := array_append(changed, task);
    keyed := keyed + (task.lane <> 0)::int;
    exit when lapsed + due - least(keyed, spare) >= max_tasks;
  end loop;

  if changed is not null then
    perform noeta._save(changed);
  end if;
  if lapsed + due > 0 then
    perform noeta._notify(noeta.queue_channel(queue), 'ready');
  end if;
end
$$;
