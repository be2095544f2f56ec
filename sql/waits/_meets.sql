-- Whether one item meets the task's wait by itself. A child's end does not: see _await_children.
create function noeta._meets(task noeta._task, wait jsonb, item jsonb, wake boolean, sender jsonb) returns boolean
language plpgsql stable as $$
begin
  return case
    when task.stopped is not null and item ->> 'type' = 'Say' then wake and not sender ? 'task_id'
    when task.idle and not wake then false
    when item ->> 'type' = 'ChildEnded' and not task.idle then false
    else noeta.matches_wake(wait, item)
  end;
end
$$;
