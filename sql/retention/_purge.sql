-- One batch of the purge of some locked roots. Returns how many tasks it deleted.
--
-- Children go before their parents, and a root keeps its labels to the last. So what is left can always be found again,
-- and nothing else need remember that a purge was interrupted.
create function noeta._purge(roots text[], max_rows int) returns bigint
language plpgsql as $$
declare
  fresh text[] := array(select t.task_id from noeta._task t where t.task_id = any(roots) and t.seq > 0);
  level text[] := roots;
  near text[];
  doomed text[] := array[]::text[];
  budget bigint := max_rows;
  deepest int := -1;
begin
  if fresh <> '{}' then
    perform noeta._halt_trees(fresh);
  end if;

  -- Some tasks of each level. After a halt, which has locked deeper ones, to wait would break the lock order.
  while level is not null loop
    if not noeta._lock_rows(level, patient => fresh = '{}') then
      return 0;
    end if;
    near := near || level;
    deepest := deepest + 1;
    select array_agg(c.task_id) into level
    from (select t.task_id from noeta._task t where t.parent_id = any(level) limit max_rows / 2 + 1) c;
  end loop;

  for tier in reverse deepest .. 0 loop
    level := array(
      select t.task_id from noeta._task t
      where t.task_id = any(near) and t.depth = tier and not (t.has_children and exists (
        select from noeta._task c where c.parent_id = t.task_id and c.task_id not in (select unnest(doomed)) offset 0
      ))
    );
    budget := budget - noeta._drain(level, budget);
    doomed := doomed || array(
      select id from unnest(level) id
      where budget > 0 or not (
        exists (select from noeta._event e where e.task_id = id offset 0)
        or exists (select from noeta._inbox i where i.task_id = id offset 0)
      )
    );
    exit when budget = 0;
  end loop;

  update noeta._timetable s set last_task_id = null from noeta._task t
  where t.task_id = any(array(select unnest(doomed) intersect select unnest(roots)))
    and s.tenant = coalesce(t.tenant, '') and s.name = t.labels ->> 'schedule' and s.last_task_id = t.task_id;
  perform noeta._delete(doomed);
  return cardinality(doomed);
end
$$;
