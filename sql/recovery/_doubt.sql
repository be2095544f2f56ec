-- Adds activities to those that a task has in doubt.
create function noeta._doubt(task noeta._state, activities jsonb) returns noeta._state
language plpgsql immutable as $$
begin
  if activities <> '[]' then
    task.in_doubt := coalesce(
      noeta._without(task.in_doubt, array(select a ->> 'id' from jsonb_array_elements(activities) a)), '[]'
    ) || activities;
  end if;
  return task;
end
$$;
