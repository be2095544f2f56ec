-- Returns a lease of a usable length.
create function noeta._lease(lease interval) returns interval
language plpgsql stable as $$
begin
  if (lease > '0' and lease <= '100 years') is not true then
    raise 'a lease must be longer than zero and at most 100 years, not %', lease using errcode = '22023';
  end if;
  return lease;
end
$$;
