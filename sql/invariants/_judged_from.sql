-- Where a task last began or went back. Its promises are checked from there, since they were given up for what is
-- before.
create function noeta._judged_from(task noeta._state) returns bigint
language plpgsql stable as $$
begin
  return (
    select coalesce(max(e.seq), task.log_from) from noeta._event e
    where e.task_id = task.task_id and e.seq > task.log_from and e.type in ('TaskRetried', 'TaskForked', 'TaskRewound')
  );
end
$$;
