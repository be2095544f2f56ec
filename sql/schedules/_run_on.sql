-- Of a matching day's runs, the first after a moment or, going back, the last at or before it. Times are in seconds
-- since 1970.
create function noeta._run_on(cron noeta._cron, zone text, day date, moment bigint, forward boolean) returns bigint
language plpgsql stable as $$
declare
  midnight bigint := (day - date '1970-01-01') * 86400::bigint;
  -- Between these lies the whole day, in any zone.
  low bigint := midnight - 16 * 3600;
  change bigint := midnight + 40 * 3600;
  old bigint := noeta._offset(zone, low);
  new bigint := noeta._offset(zone, change);
  sign int := case when forward then 1 else -1 end;
begin
  while old <> new and change - low > 1 loop
    if noeta._offset(zone, (low + change) / 2) = old then
      low := (low + change) / 2;
    else
      change := (low + change) / 2;
    end if;
  end loop;

  return (
    select sign * min(sign * run.at)
    from (
      select midnight + h * 3600 as began from unnest(cron.hours) h
      where case
        when forward then midnight + h * 3600 + 3600 - least(old, new) > moment
        else midnight + h * 3600 - greatest(old, new) <= moment
      end
      order by sign * h limit 2 + abs(new - old) / 900
    ) hour,
      unnest(cron.minutes) m,
      lateral (select hour.began + m * 60 - old, hour.began + m * 60 - new) clock (early, late),
      lateral (values
        (case when clock.early < change then clock.early when cron.fixed then greatest(clock.late, change) end),
        (case when clock.late >= change and not cron.fixed then clock.late end)
      ) run (at)
    where (run.at > moment) = forward
  );
end
$$;

-- How many seconds a zone's clocks are ahead of UTC.
create function noeta._offset(zone text, moment bigint) returns bigint
language sql immutable as $$
  select date_part('epoch', to_timestamp(moment) at time zone zone)::bigint - moment
$$;
