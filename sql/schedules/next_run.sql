create function noeta.next_run(cron text, timezone text default 'UTC', after timestamptz default null)
returns timestamptz
language plpgsql as $$
begin
  if after <> noeta._readable(after) then
    raise 'after must be within the years 1 to 9999, not %', after using errcode = '22023';
  end if;
  return noeta._nearest_run(noeta._read_cron(cron), noeta._zone(timezone), coalesce(after, noeta._now()), true);
end
$$;

comment on function noeta.next_run is
'The first time after `after`, by default now, that a cron expression matches in an IANA time zone; or null if it never
will. If the minute or the hour begins with `*`, it follows the clocks as they change. Otherwise a time that they repeat
counts once, and one that they skip comes as they change.';
