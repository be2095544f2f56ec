-- When a claim's lease ends, counting a renewal that was made beside the row.
create function noeta._lease_until(task noeta._state) returns timestamptz
language plpgsql stable as $$
begin
  return greatest(
    task.lease_until,
    (select r.lease_until from noeta._renewal r where r.task_id = task.task_id and r.epoch = task.epoch)
  );
end
$$;
