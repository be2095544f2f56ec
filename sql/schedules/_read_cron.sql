-- Reads a cron expression, as it may have been typed or pasted.
create function noeta._read_cron(cron text) returns noeta._cron
language plpgsql immutable as $$
declare
  written text := lower(coalesce(cron, '') collate "C");
  fields text[];
begin
  if length(written) > 1000 then
    raise 'cron: the expression is over the limit of 1000 characters' using errcode = '54000';
  end if;
  written := regexp_replace(written, e'[\t-\r \\u00a0\\u2000-\\u200b\\u202f\\u3000\\ufeff]+', ' ', 'g');
  written := regexp_replace(written, e'[\\u2010-\\u2014\\u2212]', '-', 'g');
  written := regexp_replace(written, e'^[ "''`\\u2018-\\u201d]+|[ "''`\\u2018-\\u201d]+$', '', 'g');
  written := regexp_replace(replace(written, '?', '*'), ' ?([,-]) ?', e'\\1', 'g');
  fields := string_to_array(case
    when written = '@hourly' then '0 * * * *'
    when written in ('@daily', '@midnight') then '0 0 * * *'
    when written = '@weekly' then '0 0 * * 0'
    when written = '@monthly' then '0 0 1 * *'
    when written in ('@yearly', '@annually') then '0 0 1 1 *'
    else written
  end, ' ');
  if cardinality(fields) <> 5 then
    raise 'cron: "%" must have five fields: minute, hour, day of month, month and day of week', left(written, 100)
      using errcode = '22023',
      hint = 'Leave out seconds, year, zone and command. Or write @hourly, @daily, @weekly, @monthly or @yearly.';
  end if;

  return (
    noeta._cron_field('minute', fields[1], 0, 59),
    noeta._cron_field('hour', fields[2], 0, 23),
    noeta._cron_field('day of month', fields[3], 1, 31),
    noeta._cron_field(
      'month', fields[4], 1, 12,
      '{january,february,march,april,may,june,july,august,september,october,november,december}'
    ),
    noeta._cron_field('day of week', fields[5], 0, 7, '{sunday,monday,tuesday,wednesday,thursday,friday,saturday}'),
    fields[3] not like '*%' and fields[5] not like '*%',
    fields[1] not like '*%' and fields[2] not like '*%'
  )::noeta._cron;
end
$$;
