-- Returns an IANA zone's name. Postgres takes more: it reads CET as a fixed offset with no summer time, and UTC+2 as
-- two hours west. A name with a slash and no digit is neither, which spares us pg_timezone_names: that is slow.
create function noeta._zone(timezone text) returns text
language plpgsql stable as $$
declare
  zone text := replace(noeta._trim(coalesce(timezone, 'UTC')), ' ', '_');
begin
  if zone collate "C" !~* '^(utc|gmt|etc/gmt([+-]?0|[+-]([1-9]|1[0-2])|-1[34])|(?!posix/|right/)[a-z]+(/[a-z_-]+)+)$' then
    raise invalid_parameter_value;
  end if;
  perform timestamptz 'epoch' at time zone zone;
  return zone;
exception when data_exception then
  raise 'timezone: "%" is no IANA time zone, such as UTC or America/New_York', left(timezone, 100)
    using errcode = '22023', hint = 'Give an area and a city. An abbreviation or an offset does not follow summer time.';
end
$$;
