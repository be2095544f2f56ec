-- A task's end cancels its children, so one who retries it at once finds them still alive. This gives them until three
-- seconds after that end. It must come before any lock, since they report to their parents' rows.
create function noeta._await_cleanup(task_ids text[]) returns void
language plpgsql as $$
declare
  task record;
begin
  for task in
    select t.task_id, clock_timestamp() + least(t.ended_at - noeta._now(), '0 s') + interval '3 s' as until
    from noeta._state t
    where t.task_id = any(task_ids) and t.parent_id is null and t.has_children and t.outcome <> 'completed'
  loop
    while clock_timestamp() < task.until and noeta._ended_tree(task.task_id, null, 'infinity') is null loop
      perform pg_sleep(0.05);
    end loop;
  end loop;
end
$$;
