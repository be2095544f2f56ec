create function noeta.throttle(
  key text, rate numeric, per interval default '1 s', cost numeric default 1, waited boolean default false
) returns timestamptz
language plpgsql as $$
declare
  seconds float8 := date_part('epoch', per);
  now timestamptz;
  soon timestamptz;
  turn timestamptz;
  pass timestamptz;
begin
  perform noeta._lock_throttle(key);
  if (rate between 1e-6 and 1e15) is not true then
    raise 'throttle %: rate must be more than 0, and at most 1e15', key using errcode = '22023';
  elsif (seconds between 0.001 and 366 * 86400) is not true then
    raise 'throttle %: per must be from a millisecond to a year, not %', key, per using errcode = '22023';
  elsif (cost between 1e-6 and rate) is not true then
    raise 'throttle %: cost must be more than 0, and no more than the rate', key using errcode = '22023';
  end if;
  -- A pause that is newer than the caller's snapshot makes this raise 40001.
  if current_setting('transaction_isolation') <> 'read committed' then
    insert into noeta._pause (key, until) values (key, '-infinity') on conflict do nothing;
  end if;
  now := noeta._now();
  soon := now + interval '100 ms';

  if waited is not true then
    turn := noeta._reserve_turn(key, false, rate, seconds, cost, now, 'infinity');
    if turn > soon then
      return turn;
    end if;
  end if;
  pass := noeta._reserve_turn(key, true, rate, seconds, cost, coalesce(turn, now), soon);
  if pass > soon and waited then
    turn := noeta._reserve_turn(key, false, rate, seconds, cost, now, 'infinity');
  end if;
  return greatest(turn, pass);
end
$$;

comment on function noeta.throttle is
'Reserves a turn under a limit that all callers share, and returns when it comes. Turns are evenly spaced, and their
`cost` comes to no more than `rate` in any span of `per`. Commit before you wait: the key is locked until then.

If the time is at most 100 ms away, go ahead when it comes. If it is further off, call again at that time with `waited`,
and do as the new time says. That holds the limit even if many come back late, or the key has been paused meanwhile.

Keys are shared by all tenants, so a role that is bound to one cannot use them.';
