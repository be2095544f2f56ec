-- Locks a queue's next "most" tasks, when some have a concurrency key or a tenant: those that their limits let run.
-- Returns their ids. Tenants take turns, in a random order, and within one the lanes get turns in the order of their
-- tasks. A turn that one cannot use, because its task is locked, goes to a task from further back.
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
    with open (share, lane, room, its_lines) as materialized (
      select 0::bigint, 0::bigint, most::bigint, lines where lines is not null
      union all
      select 0, *, keyed_lines from noeta._open_lanes(queue, 0, keyed_kinds, speaks, least(most, 1000) + 16)
      union all
      select *, keyed_lines from noeta._open_shares(queue, keyed_kinds, speaks, least(most, 1000) + 16)
    ),

    -- Of many tenants, each has a few turns, so only that many of its tasks are read.
    party as materialized (
      select open.share, random() as luck, least(most, ceil(2.0 * most / count(*) over ())::int) as reach
      from open group by open.share
    ),

    head as (
      select
        open.share, open.lane, party.luck,
        row_number() over (partition by open.share order by task.priority desc, task.ready_at) as round
      from open inner join party on open.share = party.share, lateral (
        select first.priority, first.ready_at from unnest(open.its_lines) line, lateral (
          select * from noeta._in_line(queue, open.share, open.lane, line, speaks) t
          order by t.priority desc, t.ready_at limit least(open.room, party.reach)
        ) first
        order by first.priority desc, first.ready_at limit least(open.room, party.reach)
      ) task
    )

    select next.share, next.lane, count(*) as tasks
    from (select head.share, head.lane, row_number() over (order by head.round, head.luck) as place from head) next
    group by next.share, next.lane, next.place > most
    order by min(next.place)
  loop
    exit when cardinality(admitted) = most;

    if turn.lane <> 0 then
      continue when not noeta._lock_lane(turn.lane);
      held := noeta._held_in(turn.lane) + cardinality(array_positions(admitted_lanes, turn.lane));
    end if;

    picked := noeta._pick(
      queue, turn.share, turn.lane, case when turn.share = 0 and turn.lane = 0 then lines else keyed_lines end, speaks,
      least(turn.tasks, most - cardinality(admitted)), passed || admitted
    );
    if turn.lane <> 0 then
      picked := noeta._within_limit(picked, held, keyed_lines, speaks, admitted);
    end if;
    admitted := admitted || picked;
    admitted_lanes := admitted_lanes || array_fill(turn.lane, array[cardinality(picked)]);
  end loop;
  return admitted;
end
$$;
