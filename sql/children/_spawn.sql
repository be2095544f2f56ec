-- Creates a task's children. They share its root, and its queue unless they name another.
create function noeta._spawn(task noeta._state, children jsonb) returns noeta._state
language plpgsql as $$
declare
  child jsonb;
  twice text;
begin
  if children = '[]' then
    return task;
  elsif task.cancel_seq is not null then
    raise 'task %: it is cancelled, so it cannot create a child', task.task_id using errcode = 'NT007';
  elsif jsonb_array_length(children) > 10000 then
    raise 'task %: % children in one append, over the limit of 10000', task.task_id, jsonb_array_length(children)
      using errcode = '54000';
  elsif task.depth >= 32 then
    raise 'task %: a child would be deeper than the limit of 32', task.task_id using errcode = '54000';
  end if;

  if children -> 1 is not null then
    select c ->> 'task_id' into twice from jsonb_array_elements(children) c
    where c ->> 'task_id' is not null group by 1 having count(*) > 1 limit 1;
    if found then
      raise 'task %: two of its children have the id %', task.task_id, left(twice, 512) using errcode = '22023';
    end if;
  end if;

  for i in 0 .. jsonb_array_length(children) - 1 loop
    child := noeta._object(
      task.task_id, 'a child', children -> i, '{task_id,kind,input,queue,group,unattended,labels,priority,concurrency}'
    );
    perform noeta._create_task(child, task);
  end loop;
  task.has_children := true;
  return case when task.wait_seq is null then task else noeta._recount_groups(task) end;
end
$$;
