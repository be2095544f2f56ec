-- A version 7 UUID. It begins with the time, so new tasks land next to each other in every index.
create function noeta._new_id() returns text
language sql volatile as $$
  select (
    lpad(to_hex((date_part('epoch', clock_timestamp()) * 1000)::bigint), 12, '0')
    || '7' || right(replace(gen_random_uuid()::text, '-', ''), 19)
  )::uuid::text
$$;
