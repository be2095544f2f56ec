-- Locks the tasks, and the tasks in "trees" with all their live descendants, in the lock order.
-- It goes down a level at a time, since a task's children are only known for certain once it is locked.
create function noeta._lock(task_ids text[], trees text[], patient boolean) returns boolean
language plpgsql as $$
declare
  pending text[] := task_ids || trees;
  level text[];
  children text[];
begin
  if coalesce(cardinality(trees), 0) = 0 then
    return noeta._lock_rows(task_ids, patient);
  end if;

  loop
    select array_agg(p.task_id) filter (where p.depth = p.top), array_agg(p.task_id) filter (where p.depth > p.top)
    into level, pending
    from (select t.task_id, t.depth, min(t.depth) over () as top from noeta._task t where t.task_id = any(pending)) p;
    exit when level is null;

    if not noeta._lock_rows(level, patient) then
      return false;
    end if;

    children := array(
      select t.task_id from noeta._task t
      where t.parent_id = any(array(select unnest(level) intersect select unnest(trees))) and t.outcome is null
    );
    trees := trees || children;
    pending := pending || children;
  end loop;
  return true;
end
$$;
