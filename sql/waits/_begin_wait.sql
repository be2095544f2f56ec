-- Checks a new wait, logs Waiting, and notes on the task what a delivery needs to know about it.
create function noeta._begin_wait(task noeta._state, wait jsonb) returns noeta._state
language plpgsql as $$
declare
  id text := task.task_id;
  arms jsonb;
  awaited text[];
begin
  task := noeta._close_wait(task);
  if wait ->> 'on' = 'any' then
    wait := noeta._object(id, 'a wait on any', wait, '{on,of,until,detail,only}');
    if wait ? 'detail' then
      perform noeta._field(id, wait, 'detail', 'object');
    end if;
    arms := noeta._field(id, wait, 'of', 'array', true);
    if arms = '[]' then
      raise 'task %: a wait on any needs waits in "of"', id using errcode = '22023';
    end if;
    task.deadline := noeta._time(id, 'until', wait -> 'until');
    for i in 0 .. jsonb_array_length(arms) - 1 loop
      task.deadline := least(
        task.deadline, noeta._check_arm(id, noeta._object(id, 'a wait in "of"', arms -> i, '{on,ids,until,detail}'))
      );
      awaited := array_append(awaited, arms -> i ->> 'on');
    end loop;
  else
    task.deadline := noeta._check_arm(id, noeta._object(id, 'a wait', wait, '{on,ids,until,detail,only,cleanup}'));
    awaited := array[wait ->> 'on'];
  end if;

  if wait ? 'cleanup' then
    perform noeta._field(id, wait, 'cleanup', 'boolean');
  end if;

  task := noeta._log(task, 'Waiting', noeta._payload(id, 'the wait', wait));
  task.wait_seq := task.seq;
  task.wait_only := noeta._field(id, wait, 'only', 'boolean') is not distinct from 'true';
  task.idle := 'input' = any(awaited);

  if task.has_requests or awaited && '{approval,question}' then
    task := noeta._set_requests(task, wait);
  end if;
  if awaited && '{children,group}' then
    perform noeta._check_children(id, wait);
    if task.log_from > 1 then
      perform noeta._check_unheard(task, wait);
    end if;
    task := noeta._await_children(task, wait);
  end if;
  return task;
end
$$;
