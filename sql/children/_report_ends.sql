-- For tasks that have just ended and been saved: tells their parents, and cancels their live children.
create function noeta._report_ends(tasks noeta._state[]) returns void
language plpgsql as $$
declare
  task noeta._state;
  ending jsonb;
  reports noeta._delivery[];
  parent_ids text[];
begin
  foreach task in array tasks loop
    if task.parent_id is not null then
      ending := task.new_events[cardinality(task.new_events)].data;
      reports := array_append(reports, (
        task.parent_id,
        jsonb_build_object(
          'type', 'ChildEnded', 'child_id', task.task_id, 'group', task.group_id, 'status', task.outcome
        ) || (ending - '{outcome,unread,fault}'::text[]),
        'child:' || task.task_id, true, true, noeta._sender(task.task_id)
      )::noeta._delivery);
    end if;
    if task.has_children then
      parent_ids := array_append(parent_ids, task.task_id);
    end if;
  end loop;

  if reports is not null then
    perform noeta._deliver(reports);
  end if;
  if parent_ids is not null then
    perform noeta._cancel_children(parent_ids, array_fill('its parent ended'::text, array[cardinality(parent_ids)]));
  end if;
end
$$;
