-- The kernel's own records among a task's new events, for a holder that goes on and has to fold them.
create function noeta._records(task noeta._state) returns jsonb
language plpgsql stable as $$
declare
  entry noeta._entry;
  records jsonb[] := array[]::jsonb[];
begin
  if task.holder is not null and task.new_events is not null then
    foreach entry in array task.new_events loop
      if entry.type in ('core/sent', 'core/timer', 'Waiting', 'TaskRestarted') then
        records := array_append(records, to_jsonb(entry));
      end if;
    end loop;
  end if;
  return to_jsonb(records);
end
$$;
