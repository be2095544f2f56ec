-- New children may join a group that the open wait names, even one whose earlier members have all ended. So whether
-- that wait is met is worked out afresh.
create function noeta._recount_groups(task noeta._state) returns noeta._state
language plpgsql as $$
declare
  wait jsonb := noeta._logged_wait(task.task_id, task.wait_seq);
begin
  if not noeta._arms(wait) @> '[{"on": "group"}]' then
    return task;
  end if;
  task.met_seq := null;
  task.woken := false;
  return noeta._try_unread(noeta._await_children(task, wait), wait);
end
$$;
