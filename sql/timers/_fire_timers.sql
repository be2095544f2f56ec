-- Fires what is due: the named timers of an idle task, and then the deadline of a wait that nothing has met.
create function noeta._fire_timers(task noeta._state, now timestamptz) returns noeta._state
language plpgsql as $$
declare
  timer noeta._timer;
begin
  if task.idle and task.timer_at <= now then
    for timer in
      with due as (delete from noeta._timer t where t.task_id = task.task_id and t.fire_at <= now returning t.*)
      select * from due order by due.fire_at, due.set_seq
    loop
      task := noeta._fire(task, timer.name, timer.text, timer.fire_at, timer.set_seq);
    end loop;
    task.timer_at := (select min(t.fire_at) from noeta._timer t where t.task_id = task.task_id);
  end if;

  if task.deadline <= now and task.met_seq is null then
    task := noeta._fire(task, null, null, task.deadline, task.wait_seq);
    if task.has_requests then
      perform noeta._close_requests(task, task.deadline);
    end if;
  end if;
  return task;
end
$$;
