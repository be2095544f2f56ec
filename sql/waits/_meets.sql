-- Whether one item meets the task's wait by itself. A child's end does not: see _await_children.
create function noeta._meets(task noeta._state, wait jsonb, item jsonb, wake boolean, sender jsonb) returns boolean
language plpgsql stable as $$
begin
  -- A quiet item does not meet a wait on input, but may meet one beside it.
  if task.idle and not wake then
    return noeta.matches_wake(
      jsonb_build_object('on', 'any', 'of', jsonb_path_query_array(wait, '$.of[*] ? (@.on != "input")')), item
    );
  end if;

  return case
    when noeta._awaits_resume(task) and task.stopped is not null then noeta._is_full_cancel(item)
    when item ? 'resume' and task.in_doubt is not null then false
    when task.stopped is not null and item ->> 'type' = 'Say' then wake and not sender ? 'task_id'
    when item ->> 'type' = 'ChildEnded' and not task.idle then false
    else noeta.matches_wake(wait, item)
  end;
end
$$;
