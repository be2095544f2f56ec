-- The kernel's clock stands at the start of 2030 until a test moves it.
create or replace function noeta._now() returns timestamptz language sql volatile as $$
  select coalesce(nullif(current_setting('test.now', true), ''), '2030-01-01T00:00:00Z')::timestamptz
$$;

create function skip_ahead(span interval) returns void language sql as $$
  select set_config('test.now', (noeta._now() + span)::text, false)
$$;

create function soon(span interval) returns timestamptz language sql as $$
  select noeta._now() + span
$$;
