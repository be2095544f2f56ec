-- Finds up to "most" lanes of a queue that have a ready task, and room for it. It reads one task of each lane, so a
-- full lane costs the same whatever its backlog. It starts at a random lane and goes round, so none is always last.
create function noeta._open_lanes(queue text, kinds text[], speaks smallint, most int)
returns table (lane bigint, room bigint)
language plpgsql as $$
declare
  pivot bigint := (random() * 9.2e18)::bigint;
  after bigint := pivot;
  wrapped boolean := false;
begin
  while most > 0 loop
    select t.lane, t.concurrency_limit into lane, room from noeta._task t
    where t.queue = _open_lanes.queue and t.status = 'ready' and t.lane > after
      and (kinds is null or t.kind = any(kinds)) and t.protocol <= speaks
    order by t.lane, t.priority desc, t.ready_at limit 1;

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
