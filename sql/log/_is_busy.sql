-- Whether another transaction has locked an append's task or, if that is to end, its parent. If not, they are now ours.
create function noeta._is_busy(append jsonb) returns boolean
language plpgsql as $$
declare
  task_ids text[];
begin
  select array_remove(array[t.task_id, case when append -> 'patch' ? 'end' then t.parent_id end], null) into task_ids
  from noeta._task t where t.task_id = append ->> 'task_id';
  return found and not noeta._lock_rows(task_ids, patient => false);
end
$$;
