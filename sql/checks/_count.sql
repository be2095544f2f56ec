-- Returns a JSON value that is a whole number, fit to be a seq or an epoch.
create function noeta._count(task_id text, what text, value jsonb) returns bigint
language plpgsql immutable as $$
declare
  number numeric := case jsonb_typeof(value) when 'number' then value::numeric end;
begin
  if (scale(number) = 0 and number >= 0 and number < 1e18) is not true then
    raise 'task %: % must be a whole number, 0 or more', task_id, what using errcode = '22023';
  end if;
  return number::bigint;
end
$$;
