-- Returns one field of an object if it has the JSON type asked for. Absent and null are the same: SQL null.
create function noeta._field(task_id text, object jsonb, key text, type text, required boolean default false)
returns jsonb
language plpgsql immutable as $$
declare
  value jsonb := nullif(object -> key, 'null');
begin
  if jsonb_typeof(value) <> type then
    raise 'task %: "%" must be a JSON %, not %', task_id, key, type, jsonb_typeof(value) using errcode = '22023';
  elsif value is null and required then
    raise 'task %: "%" is missing', task_id, key using errcode = '22023';
  end if;
  return value;
end
$$;
