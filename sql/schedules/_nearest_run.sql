-- The first run after a moment or, going back, the last at or before it. Null if there is none in 50 years: the rarest
-- day, a 29 February on a given day of the week, comes within 40.
create function noeta._nearest_run(cron noeta._cron, zone text, moment timestamptz, forward boolean)
returns timestamptz
language plpgsql stable as $$
declare
  day date := (moment at time zone zone)::date;
  began date := day;
  number int;
  weekday int;
  remaining int;
  in_month boolean;
  in_week boolean;
  run bigint;
begin
  while abs(day - began) < 50 * 366 and day < date '9999-12-30' loop
    number := date_part('day', day)::int;
    remaining := (day - number + 1 + interval '1 month')::date - day - 1;
    if date_part('month', day)::int <> all(cron.months) then
      day := case when forward then day + remaining + 1 else day - number end;
      continue;
    end if;

    weekday := date_part('dow', day)::int;
    in_month := number = any(cron.days) or (remaining = 0 and -1 = any(cron.days))
      or (-2 = any(cron.days) and weekday between 1 and 5 and remaining <= case weekday when 5 then 2 else 0 end);
    in_week := weekday = any(cron.weekdays) or weekday + (number + 6) / 7 * 10 = any(cron.weekdays)
      or (remaining < 7 and weekday + 60 = any(cron.weekdays));
    if (in_month and in_week) or (cron.either and (in_month or in_week)) then
      run := noeta._run_on(cron, zone, day, floor(extract(epoch from moment))::bigint, forward);
      exit when run is not null;
    end if;
    day := day + case when forward then 1 else -1 end;
  end loop;
  return to_timestamp(run);
end
$$;
