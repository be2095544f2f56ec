-- The one clock behind every lease and timer. Read it after taking a lock, never before.
-- Tests replace this function, in their own database, to skip ahead.
create function noeta._now() returns timestamptz
language sql volatile as $$
  select pg_catalog.clock_timestamp()
$$;
