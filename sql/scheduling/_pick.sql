-- Locks the first "most" tasks of some lines, passing over those that are locked, and returns their ids in order.
create function noeta._pick(
  queue text, share bigint, lane bigint, lines noeta._line[], speaks smallint, most bigint, passed text[]
) returns text[]
language plpgsql as $$
declare
  turns_of bigint[] := array[most];
  line noeta._line;
  picked text[] := array[]::text[];
begin
  -- Each line has as many turns as it has tasks among the first. One with none waits for turns that others cannot use.
  if cardinality(lines) > 1 then
    select
      array_agg(turns.line order by turns.first),
      array_agg(coalesce(nullif(turns.count, 0), most) order by turns.first)
    into lines, turns_of
    from (
      select next.line, min(next.place) as first, count(*) filter (where next.place <= most) as count
      from (
        select l as line, row_number() over (order by head.priority desc, head.ready_at) as place
        from unnest(lines) l, lateral (
          select * from noeta._in_line(queue, share, lane, l, speaks) t where t.task_id <> all(passed)
          order by t.priority desc, t.ready_at limit most
        ) head
      ) next
      group by next.line
    ) turns;
  end if;

  for i in 1 .. coalesce(cardinality(lines), 0) loop
    line := lines[i];
    picked := picked || array(
      select t.task_id from noeta._task t
      where t.queue = _pick.queue and t.kind = line.kind and t.share = _pick.share and t.lane = _pick.lane
        and t.status = 'ready' and t.priority <= line.highest and t.priority >= line.lowest and t.ready_at >= line.since
        and t.protocol <= speaks and t.task_id <> all(passed)
      order by t.priority desc, t.ready_at limit least(turns_of[i], most - cardinality(picked))
      for no key update skip locked
    );
    exit when cardinality(picked) >= most;
  end loop;

  if cardinality(lines) > 1 then
    picked := array(
      select id from unnest(picked) with ordinality p (id, n),
        lateral (select t.priority, t.ready_at from noeta._task t where t.task_id = id offset 0) t
      order by t.priority desc, t.ready_at, p.n
    );
  end if;
  return picked;
end
$$;
