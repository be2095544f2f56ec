-- An object with this one field, or an empty one if there is nothing in the value.
create function noeta._if_any(key text, value jsonb) returns jsonb
language sql immutable as $$
  select case when value not in ('null', '""', '[]') then jsonb_set('{}', array[key], value) else '{}' end
$$;
