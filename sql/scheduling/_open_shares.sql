-- Finds up to "most" tenants' shares of a queue that have a task of these kinds that may run, with their open lanes.
-- Like _open_lanes, it starts at random and goes round.
create function noeta._open_shares(queue text, kinds text[], speaks smallint, most int)
returns table (share bigint, lane bigint, room bigint)
language plpgsql as $$
declare
  pivot bigint := (random() * 9.2e18)::bigint;
  after bigint := pivot;
  wrapped boolean := false;
  lanes_left int := most;
  has_keys boolean;
  count int;
begin
  while most > 0 and kinds is not null loop
    select min(head.share) into share from unnest(kinds) k (kind), lateral (
      select t.share from noeta._task t
      where t.queue = _open_shares.queue and t.kind = k.kind and t.share > after and t.status = 'ready'
        and t.protocol <= speaks
      order by t.share limit 1
    ) head;

    exit when wrapped and (share is null or share > pivot);
    wrapped := wrapped or share is null;
    after := coalesce(share, 0);
    continue when share is null;

    select least(count(*) filter (where ends.lane = 0), 1), bool_or(ends.lane > 0) into count, has_keys
    from unnest(kinds) k (kind), (values (0::bigint, 0::bigint), (1, 9223372036854775807)) span (low, high), lateral (
      select t.lane from noeta._task t
      where t.queue = _open_shares.queue and t.kind = k.kind and t.share = after and t.status = 'ready'
        and t.lane between span.low and span.high and t.protocol <= speaks
      order by t.lane limit 1
    ) ends;
    if count > 0 then
      lane := 0;
      room := 10000;
      return next;
    end if;
    if has_keys then
      for lane, room in select * from noeta._open_lanes(queue, after, kinds, speaks, greatest(lanes_left, 1)) loop
        count := count + 1;
        lanes_left := lanes_left - 1;
        return next;
      end loop;
    end if;
    most := most - least(count, 1);
  end loop;
end
$$;
