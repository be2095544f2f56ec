-- Returns a lease of a usable length, as seconds alone: in an interval, years one way can hide days the other.
create function noeta._lease(lease interval) returns interval
language plpgsql stable as $$
declare
  seconds float8 := date_part('epoch', lease);
begin
  if (seconds > 0 and seconds <= date_part('epoch', interval '100 years')) is not true then
    raise 'a lease must be longer than zero and at most 100 years, not %', lease using errcode = '22023';
  end if;
  return make_interval(secs => seconds);
end
$$;
