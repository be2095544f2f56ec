-- The task's open wait, which lives in the log. It is a copy: the stored value would be decompressed at each use.
create function noeta._logged_wait(task_id text, wait_seq bigint) returns jsonb
language plpgsql stable as $$
declare
  wait jsonb;
begin
  select e.data #> '{}' into wait from noeta._event e where e.task_id = _logged_wait.task_id and e.seq = wait_seq;
  return wait;
end
$$;
