-- Locks and returns a queue's next "most" tasks, when some have a concurrency key: those that their limits let run.
-- Lanes get turns in the order of their tasks. A turn that one cannot use, because its task is locked, goes to a task
-- from further back.
create function noeta._admit(queue text, kinds text[], speaks smallint, most int, passed text[])
returns noeta._task[]
language plpgsql as $$
declare
  turn record;
  stripe int;
  held bigint := 0;
  task noeta._task;
  admitted noeta._task[] := array[]::noeta._task[];
  admitted_lanes bigint[] := array[]::bigint[];
begin
  for turn in
    select next.lane, count(*) as tasks
    from (
      select open.lane, row_number() over (order by head.priority desc, head.ready_at) as place
      from (
        select 0::bigint as lane, most::bigint as room
        union all
        select * from noeta._open_lanes(queue, kinds, speaks, least(most, 1000) + 16)
      ) open, lateral (
        select t.priority, t.ready_at from noeta._task t
        where t.queue = _admit.queue and t.status = 'ready' and t.lane = open.lane
          and (kinds is null or t.kind = any(kinds)) and t.protocol <= speaks
        order by t.priority desc, t.ready_at limit least(open.room, most)
      ) head
    ) next
    group by next.lane, next.place > most
    order by min(next.place)
  loop
    exit when cardinality(admitted) = most;

    -- One claim at a time counts a lane. It also writes a row, so that one with an old snapshot gets 40001.
    if turn.lane <> 0 then
      stripe := ((turn.lane >> 1) % 256)::int;
      continue when not pg_try_advisory_xact_lock(hashtext('noeta.lanes'), stripe);
      insert into noeta._stripe values (stripe)
      on conflict on constraint _stripe_pkey do update set stripe = excluded.stripe;
      held := noeta._held_in(turn.lane) + cardinality(array_positions(admitted_lanes, turn.lane));
    end if;

    for task in
      select t.* from noeta._task t
      where t.queue = _admit.queue and t.status = 'ready' and t.lane = turn.lane
        and (kinds is null or t.kind = any(kinds)) and t.protocol <= speaks and t.task_id <> all(passed)
      order by t.priority desc, t.ready_at limit least(turn.tasks, most - cardinality(admitted))
      for no key update skip locked
    loop
      exit when turn.lane <> 0 and held >= task.concurrency_limit;
      held := held + 1;
      admitted := array_append(admitted, task);
      admitted_lanes := array_append(admitted_lanes, turn.lane);
      passed := array_append(passed, task.task_id);
    end loop;
  end loop;
  return admitted;
end
$$;
