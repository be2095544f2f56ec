create function noeta._has_effect(in_flight jsonb) returns boolean
language sql immutable as $$
  select coalesce(in_flight @> '[{"effect": true}]', false)
$$;
