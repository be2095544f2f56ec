-- Returns a JSON value that is a whole number, fit to be a seq or an epoch.
create function noeta._count(task_id text, what text, value jsonb) returns bigint
language plpgsql immutable as $$
begin
  if jsonb_typeof(value) is distinct from 'number' or value::text !~ '^[0-9]{1,18}$' then
    raise 'task %: % must be a whole number, 0 or more', task_id, what using errcode = '22023';
  end if;
  return value::bigint;
end
$$;
