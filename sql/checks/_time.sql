-- Returns the time in a JSON value, or null. It must have an offset: no session's time zone may change its meaning.
create function noeta._time(task_id text, what text, value jsonb) returns timestamptz
language plpgsql stable as $$
declare
  written text := value #>> '{}';
begin
  if written !~* $re$^\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d{1,9})?)? ?(Z|[+-]\d\d(:?\d\d){0,2})\Z$re$ then
    raise invalid_datetime_format;
  elsif written::timestamptz < '0001-01-01 00:00Z' then
    -- Written back in UTC, it would be a year BC, which no worker reads.
    raise datetime_field_overflow;
  end if;
  return noeta._readable(written::timestamptz);
exception when data_exception then
  raise 'task %: % must be an ISO 8601 time with an offset, such as 2030-01-31T09:00:00Z, not %',
    task_id, what, left(value::text, 100) using errcode = '22023';
end
$$;
