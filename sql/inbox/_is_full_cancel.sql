create function noeta._is_full_cancel(item jsonb) returns boolean
language sql immutable as $$
  select item @> '{"type": "Cancel", "turn_only": false}'
$$;
