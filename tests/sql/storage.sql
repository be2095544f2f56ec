select no_plan();

-- Changes one field of a task's state, saves it, and says whether the change can be loaded again.
create function is_saved(field name, type regtype) returns boolean language plpgsql as $$
declare
  task noeta._state := (noeta._load(array[ready(field)], true))[1];
  value jsonb := case type
    when 'boolean'::regtype then 'true'
    when 'timestamptz'::regtype then to_jsonb(soon('1 day'))
    when 'text[]'::regtype then '["x"]'
    when 'text'::regtype then '"changed"'
    else '7'
  end;
begin
  task := jsonb_populate_record(task, jsonb_build_object(field, value));
  perform noeta._save(array[task]);
  return to_jsonb((noeta._load(array[task.task_id], true))[1]) -> field = value;
end
$$;

select is_empty(
  $$select attname from pg_attribute where attrelid = 'noeta._state'::regclass and attnum > 0
    and case when attname in ('place', 'new_events', 'inputs') then false else is_saved(attname, atttypid) is not true end$$,
  'a change to any field of a task''s state is saved'
);
select is_empty(
  $$select attname from pg_attribute where attrelid = 'noeta._task'::regclass and attnum > 0 and not attisdropped
    except select attname from pg_attribute where attrelid = 'noeta._state'::regclass$$,
  'and the state has all that is stored'
);
select results_eq(
  $$select log_from, closed from noeta._task where task_id in ('closed', 'log_from') order by task_id$$,
  $$values (1::bigint, true), (7, false)$$, 'a restart''s seq and a closed inbox are among those fields'
);

select * from finish();
