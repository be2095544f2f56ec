-- Returns the value if it is a JSON object with no key outside "keys".
create function noeta._object(task_id text, what text, value jsonb, keys text[]) returns jsonb
language plpgsql immutable as $$
begin
  if jsonb_typeof(value) is distinct from 'object' then
    raise 'task %: % must be a JSON object, not %', task_id, what, coalesce(jsonb_typeof(value), 'null')
      using errcode = '22023';
  elsif value - keys <> '{}' then
    raise 'task %: unknown key "%" in %',
      task_id, (select left(min(k), 100) from jsonb_object_keys(value - keys) k), what
      using errcode = '22023', hint = format('The keys are: %s.', array_to_string(keys, ', '));
  end if;
  return value;
end
$$;
