-- Locks up to "most" of the tasks that a worker has yet to try, as far as their concurrency keys allow.
create function noeta._adopt(worker noeta._worker, most int) returns text[]
language plpgsql as $$
declare
  task record;
  adopted text[] := array[]::text[];
  lanes bigint[] := array[]::bigint[];
begin
  for task in
    select t.* from (
      select u.task_id from noeta._untried(worker) u where u.from_when <= clock_timestamp() limit most + 100
    ) u, lateral (
      select t.task_id, t.lane, t.concurrency_limit from noeta._task t
      where t.task_id = u.task_id and t.status = 'waiting' and t.holder is null
        and t.epoch = (select m.epoch from noeta._misfit m where m.task_id = u.task_id)
      for no key update skip locked
    ) t
  loop
    if task.lane <> 0 then
      continue when not noeta._lock_lane(task.lane);
      continue when noeta._held_in(task.lane) + cardinality(array_positions(lanes, task.lane)) >= task.concurrency_limit;
      lanes := array_append(lanes, task.lane);
    end if;
    adopted := array_append(adopted, task.task_id);
    exit when cardinality(adopted) = most;
  end loop;
  return adopted;
end
$$;
