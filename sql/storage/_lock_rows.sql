-- Locks tasks in the lock order. An impatient caller never waits, and gets false if a row was busy.
create function noeta._lock_rows(task_ids text[], patient boolean) returns boolean
language plpgsql as $$
declare
  locked bigint;
begin
  if patient then
    perform from noeta._state t where t.task_id = any(task_ids) order by t.depth, t.task_id for no key update;
    return true;
  end if;

  perform from noeta._task t where t.task_id = any(task_ids) for no key update skip locked;
  get diagnostics locked = row_count;
  return locked = cardinality(task_ids)
    or locked = (select count(*) from noeta._task t where t.task_id = any(task_ids));
end
$$;
