-- Locks a queue's next "most" tasks, when some have a concurrency key: those that their limits let run. Returns their
-- ids. Lanes get turns in the order of their tasks. A turn that one cannot use, because its task is locked, goes to a
-- task from further back.
create function noeta._admit(
  queue text, lines noeta._line[], keyed_kinds text[], speaks smallint, most int, passed text[]
) returns text[]
language plpgsql as $$
declare
  keyed_lines noeta._line[] := array(select noeta._lines_of(keyed_kinds));
  turn record;
  held bigint;
  picked text[];
  admitted text[] := array[]::text[];
  admitted_lanes bigint[] := array[]::bigint[];
begin
  for turn in
    select next.lane, count(*) as tasks
    from (
      select open.lane, row_number() over (order by head.priority desc, head.ready_at) as place
      from (
        select 0::bigint as lane, most::bigint as room, lines
        union all
        select *, keyed_lines from noeta._open_lanes(queue, keyed_kinds, speaks, least(most, 1000) + 16)
      ) open (lane, room, its_lines), lateral (
        select first.priority, first.ready_at from unnest(open.its_lines) line, lateral (
          select * from noeta._in_line(queue, open.lane, line, speaks) t
          order by t.priority desc, t.ready_at limit least(open.room, most)
        ) first
        order by first.priority desc, first.ready_at limit least(open.room, most)
      ) head
    ) next
    group by next.lane, next.place > most
    order by min(next.place)
  loop
    exit when cardinality(admitted) = most;

    if turn.lane <> 0 then
      continue when not noeta._lock_lane(turn.lane);
      held := noeta._held_in(turn.lane) + cardinality(array_positions(admitted_lanes, turn.lane));
    end if;

    picked := noeta._pick(
      queue, turn.lane, case turn.lane when 0 then lines else keyed_lines end, speaks,
      least(turn.tasks, most - cardinality(admitted)), passed || admitted
    );
    if turn.lane <> 0 then
      picked := picked[:coalesce((
        select min(p.n)::int - 1 from unnest(picked) with ordinality p (id, n)
        where held + p.n > (select t.concurrency_limit from noeta._task t where t.task_id = p.id)
      ), most)];
    end if;
    admitted := admitted || picked;
    admitted_lanes := admitted_lanes || array_fill(turn.lane, array[cardinality(picked)]);
  end loop;
  return admitted;
end
$$;
