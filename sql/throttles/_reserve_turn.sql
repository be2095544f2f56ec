-- Returns the time of the next turn in one line of a locked key, and takes that turn unless it is after "latest".
create function noeta._reserve_turn(
  key text, is_pass boolean, rate numeric, seconds float8, cost numeric, earliest timestamptz, latest timestamptz
) returns timestamptz
language plpgsql as $$
declare
  last noeta._turn;
  blocker noeta._turn;
  total numeric;
  turn timestamptz;
begin
  select t.* into last from noeta._turn t
  where t.key = _reserve_turn.key and t.is_pass = _reserve_turn.is_pass order by t.n desc limit 1;
  total := coalesce(last.spent, 0) + cost;

  -- The newest turn that, with all after it and this one, would come to more than the rate.
  select t.* into blocker from noeta._turn t
  where t.key = _reserve_turn.key and t.is_pass = _reserve_turn.is_pass and t.n >= last.tail
    and t.spent >= total - rate
  order by t.n limit 1;

  turn := greatest(
    earliest, last.next_at, case when blocker.spent_before < total - rate then blocker.until end,
    (select p.until from noeta._pause p where p.key = _reserve_turn.key)
  );
  if turn > latest then
    return turn;
  end if;

  delete from noeta._turn t
  where t.key = _reserve_turn.key and t.is_pass = _reserve_turn.is_pass and t.n >= last.tail and t.n < blocker.n;
  -- A caller whose snapshot is older than the last turn meets it here, and gets 40001.
  insert into noeta._turn (key, is_pass, n, tail, next_at, until, spent_before, spent)
  values (
    key, is_pass, coalesce(last.n, 0) + 1, coalesce(blocker.n, last.tail, 1),
    turn + make_interval(secs => seconds * (cost / rate)::float8), turn + make_interval(secs => seconds),
    total - cost, total
  )
  on conflict do nothing;
  return turn;
end
$$;
