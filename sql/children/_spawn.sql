-- Creates a task's children. They share its root unless they are detached, and its queue unless they name another.
create function noeta._spawn(task noeta._state, children jsonb) returns noeta._state
language plpgsql as $$
declare
  child jsonb;
  twice text;
  is_detached boolean;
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
      task.task_id, 'a child', children -> i,
      '{task_id,kind,input,queue,group,unattended,labels,priority,concurrency,timeout,detached,must_be_new}'
    );
    is_detached := false;
    if child ?| '{detached,must_be_new}' then
      is_detached := noeta._field(task.task_id, child, 'detached', 'boolean') is not distinct from 'true';
      if noeta._field(task.task_id, child, 'must_be_new', 'boolean') = 'true'
        and exists (select from noeta._task t where t.task_id = child ->> 'task_id') then
        raise 'task %: cannot create child %: a task has that id already', task.task_id, child ->> 'task_id'
          using errcode = '22023';
      end if;
      child := child - '{detached,must_be_new}'::text[];
    end if;

    -- A fork has heard of the ends of its original's children. A second end under one of those ids would be a repeat.
    if task.taken_seq > 0 and not is_detached then
      if noeta._first_seq(task.task_id, 'child:' || (child ->> 'task_id')) is not null
        and not exists (select from noeta._task t where t.task_id = child ->> 'task_id') then
        raise 'task %: cannot create child %: its past has a child with that id', task.task_id, child ->> 'task_id'
          using errcode = '22023';
      end if;
    end if;
    perform noeta._create_task(
      case when is_detached then child - 'group' else child end, case when not is_detached then task end, task
    );
    task.has_children := task.has_children or not is_detached;
  end loop;
  return case when task.wait_seq is null then task else noeta._recount_groups(task) end;
end
$$;
