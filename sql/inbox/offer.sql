create function noeta.offer(deliveries jsonb) returns table (n bigint, seq bigint)
language plpgsql as $$
begin
  return query select * from noeta._deliver_plain(noeta._batch('deliveries', deliveries));
end
$$;

comment on function noeta.offer is
'Makes those of some deliveries that it can make at once, and returns the place of each in the array, from 1, with its
inbox seq. The array is as for `deliver_many`. It never waits for a lock, raises for no delivery, and may pass over any:
send those with `deliver`. It lets a client that serves unrelated callers share one commit among their signals.';
