-- What is wrong between a task and its parent.
create function noeta._tree_faults(task noeta._state) returns table (invariant text, detail text)
language plpgsql stable as $$
declare
  parent noeta._state;
begin
  select t.* into parent from noeta._state t where t.task_id = task.parent_id;
  if not found then
    return;
  end if;

  if task.outcome is null and (parent.outcome is not null or parent.cancel_seq is not null) and not exists (
    select from noeta._inbox i
    where i.task_id = task.task_id and i.seq > (select noeta._taken_before(task.task_id, noeta._judged_from(task)))
      and i.item @> '{"type": "Cancel", "turn_only": false}'
  ) then
    return query select 'cancel_cascades', format('its parent %s is over, and it has had no Cancel', parent.task_id);
  elsif task.outcome is not null and parent.outcome is null
    and noeta._first_seq(parent.task_id, 'child:' || task.task_id) is null then
    return query select 'end_reported', format('it has ended, and its parent %s has not been told', parent.task_id);
  end if;
end
$$;
