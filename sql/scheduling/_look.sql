-- Looks at the head of a queue, for some kinds, with three probes for each and no lock.
--
--   lines        those that have a ready task with no concurrency key and no tenant
--   keyed_kinds  those that have a ready task with either
--   due_at       the first due time or end of a lease, if that is no later than "until"
--   floor_at     when the floor that it looked from was set, if there is one. It looks from "back_to" if that is lower
--   is_slow      it went through many dead entries to find that out
create function noeta._look(
  queue text, kinds text[], speaks smallint, until timestamptz, back_to timestamptz default null,
  out lines noeta._line[], out ready_at timestamptz, out keyed_kinds text[], out due_at timestamptz,
  out floor_at timestamptz, out is_slow boolean
)
language plpgsql as $$
declare
  floor noeta._floor;
  walked bigint := noeta._walked();
begin
  select f.* into floor from noeta._floor_of(queue, kinds) f;
  if found then
    floor_at := floor.at;
    -- The leases that have been given up lie ahead, and are dead entries too.
    until := least(until, noeta._now() + interval '1 s');
  end if;

  select ready.lines, ready.first, other.keyed_kinds, other.due_at into lines, ready_at, keyed_kinds, due_at
  from (
    select array_agg(line.it) as lines, min(head.ready_at) as first
    from (
      select whole from noeta._lines_of(kinds) whole where floor.at is null
      union all
      select (l.kind, l.highest, l.lowest, least(l.since, back_to))::noeta._line from unnest(floor.lines) l
    ) line (it), lateral (
      select t.ready_at from noeta._in_line(queue, 0, 0, line.it, speaks) t
      order by t.priority desc, t.ready_at limit 1
    ) head
  ) ready, (
    select array_agg(k.kind) filter (where keyed.lane is not null) as keyed_kinds, min(due.due_at) as due_at
    from unnest(kinds) k (kind)
    left join lateral noeta._first_due(queue, k.kind, coalesce(floor.due_since, '-infinity'), until) due on true
    left join lateral (
      select t.lane from noeta._task t
      where t.queue = _look.queue and t.kind = k.kind and (t.share, t.lane) > (0::bigint, 0::bigint)
        and t.status = 'ready'
      order by t.share, t.lane limit 1
    ) keyed on true
  ) other;

  is_slow := noeta._walked() - walked > 150 + 15 * cardinality(kinds);
end
$$;
