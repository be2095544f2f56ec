-- Finds up to "most" lanes of a share that have a ready task of these kinds, and room for it. It reads one task of each
-- lane and kind, so a full lane costs the same whatever its backlog. It starts at a random lane and goes round, so none
-- is always last.
create function noeta._open_lanes(queue text, share bigint, kinds text[], speaks smallint, most int)
returns table (lane bigint, room bigint)
language plpgsql as $$
declare
  pivot bigint := (random() * 9.2e18)::bigint;
  after bigint := pivot;
  wrapped boolean := false;
begin
  while most > 0 and kinds is not null loop
    select head.lane, head.concurrency_limit into lane, room
    from unnest(kinds) k (kind), lateral (
      select t.lane, t.priority, t.ready_at, t.concurrency_limit from noeta._task t
      where t.queue = _open_lanes.queue and t.kind = k.kind and t.share = _open_lanes.share and t.lane > after
        and t.status = 'ready' and t.protocol <= speaks
      order by t.lane, t.priority desc, t.ready_at limit 1
    ) head
    order by head.lane, head.priority desc, head.ready_at limit 1;

    exit when wrapped and (lane is null or lane > pivot);
    wrapped := wrapped or lane is null;
    after := coalesce(lane, 0);
    continue when lane is null;

    room := room - noeta._held_in(lane);
    if room > 0 then
      most := most - 1;
      return next;
    end if;
  end loop;
end
$$;
