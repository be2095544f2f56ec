-- Locks and returns those tasks with a concurrency key that are among a queue's next "most", and that their limits
-- let run.
create function noeta._admit(queue text, kinds text[], most int, passed text[]) returns noeta._task[]
language plpgsql as $$
declare
  turn record;
  stripe int;
  held bigint;
  task noeta._task;
  admitted noeta._task[] := array[]::noeta._task[];
begin
  for turn in
    select next.lane, count(*) as tasks
    from (
      select open.lane
      from (
        select 0::bigint as lane, most::bigint as room
        union all
        select * from noeta._open_lanes(queue, kinds, least(most, 1000) + 16)
      ) open, lateral (
        select t.priority, t.ready_at from noeta._task t
        where t.queue = _admit.queue and t.status = 'ready' and t.lane = open.lane
          and (kinds is null or t.kind = any(kinds))
        order by t.priority desc, t.ready_at limit least(open.room, most)
      ) head
      order by head.priority desc, head.ready_at limit most
    ) next
    where next.lane <> 0
    group by next.lane
  loop
    -- One claim at a time counts a lane. It also writes a row, so that one with an old snapshot gets 40001.
    stripe := ((turn.lane >> 1) % 256)::int;
    continue when not pg_try_advisory_xact_lock(hashtext('noeta.lanes'), stripe);
    insert into noeta._stripe values (stripe)
    on conflict on constraint _stripe_pkey do update set stripe = excluded.stripe;

    held := noeta._held_in(turn.lane);
    for task in
      select t.* from noeta._task t
      where t.queue = _admit.queue and t.status = 'ready' and t.lane = turn.lane
        and (kinds is null or t.kind = any(kinds)) and t.task_id <> all(passed)
      order by t.priority desc, t.ready_at limit turn.tasks
      for no key update skip locked
    loop
      exit when held >= task.concurrency_limit;
      held := held + 1;
      admitted := array_append(admitted, task);
    end loop;
  end loop;
  return admitted;
end
$$;
