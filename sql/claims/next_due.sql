create function noeta.next_due(queue text default 'default', kinds text[] default null, options jsonb default '{}')
returns interval
language plpgsql as $$
declare
  asked record := noeta._claim_options(options);
  speaks smallint := asked.speaks;
  seen record := noeta._look(queue, coalesce(kinds, noeta._kinds_in(queue)), speaks, 'infinity');
begin
  perform noeta._require_no_scope('ask what is due');
  return least(
    least(
      seen.ready_at, seen.due_at, noeta._tick_at(queue),
      case when seen.keyed_kinds is not null then coalesce(
        (select noeta._now() from noeta._open_lanes(queue, 0, seen.keyed_kinds, speaks, 1)),
        (select noeta._now() from noeta._open_shares(queue, seen.keyed_kinds, speaks, 1) limit 1)
      ) end
    ) - noeta._now(),
    case when asked.code is not null then noeta._adopt_at(asked.code, queue) - clock_timestamp() end,
    -- Only a claim sets a floor, or looks below one.
    seen.floor_at + interval '1 s' - clock_timestamp(),
    case when seen.is_slow and seen.floor_at is null then interval '1 s' end
  );
end
$$;

comment on function noeta.next_due is
'How long a worker may sleep: the time until a task of this queue falls due or a lease lapses, or null if none will.
Zero or less after an empty `claim` means that a claimable task is locked by a transaction, whose end may send no
notification: try again shortly. `kinds` and `options` are as for `claim`.';
