-- Halts locked roots and all their live descendants at once, so that none starts an effect while the rest is deleted.
-- It is _lock's walk, but also passes through tasks that have ended, whose children may still be cleaning up.
create function noeta._halt_trees(roots text[]) returns void
language plpgsql as $$
declare
  level text[] := roots;
  descendants text[];
begin
  loop
    select array_agg(t.task_id) into level from noeta._task t
    where t.parent_id = any(level) and (t.outcome is null or t.has_children);
    exit when level is null;
    perform noeta._lock_rows(level, patient => true);
    descendants := descendants || level;
  end loop;
  perform noeta._halt(
    roots || array(select t.task_id from noeta._task t where t.task_id = any(descendants) and t.outcome is null)
  );
end
$$;
