-- Leaves the task with no holder. Whatever the holder still kept in its process is lost.
create function noeta._drop_claim(task noeta._state) returns noeta._state
language plpgsql immutable as $$
begin
  task.holder := null;
  task.lease_until := null;
  task.kept_lost := task.kept_lost or task.kept;
  task.kept := false;
  return task;
end
$$;
