create function noeta.pause_throttle(key text, until timestamptz) returns void
language plpgsql as $$
begin
  perform noeta._lock_throttle(key);
  if until is null then
    delete from noeta._pause p where p.key = pause_throttle.key;
  elsif until > noeta._now() + interval '1 year' then
    raise 'throttle %: it can be paused for a year at most, not until %', key, until using errcode = '22023';
  else
    insert into noeta._pause as p (key, until) values (key, until)
    on conflict on constraint _pause_pkey do update set until = greatest(p.until, excluded.until);
  end if;
end
$$;

comment on function noeta.pause_throttle is
'Gives no turn under this key before `until`, as after a 429. Turns that were reserved for before then are put off when
their callers come back. A pause is never shortened. A null `until` ends it, but turns that have been given stay as they
are, and new ones come after those.';
