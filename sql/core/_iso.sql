-- A time as the log holds it: in UTC, so that no record depends on the time zone of whoever wrote it.
create function noeta._iso(at timestamptz) returns text
language sql stable as $$
  select (to_jsonb(at at time zone 'UTC') #>> '{}') || '+00:00'
$$;
