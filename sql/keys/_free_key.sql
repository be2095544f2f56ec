-- A locked task is closed to deliveries, or cancelled, so the next start with its key creates another.
create function noeta._free_key(task noeta._state) returns noeta._unique
language plpgsql as $$
declare
  freed noeta._unique;
begin
  delete from noeta._unique u
  where u.tenant = coalesce(task.tenant, '') and u.kind = task.kind and u.key = task.unique_key
    and u.task_id = task.task_id
  returning u.* into freed;
  return freed;
end
$$;
