-- The tasks that did not fit another worker's code, and that this one has yet to try, oldest first.
--
-- One that has stopped is left alone for a worker's first two seconds. That is for those who deploy a fix and then call
-- resume, which refuses a task that has gone on by itself.
create function noeta._untried(worker noeta._worker) returns table (task_id text, at timestamptz, from_when timestamptz)
language sql stable as $$
  select m.task_id, m.at, case when t.stopped is null then worker.since else worker.since + interval '2 s' end
  from noeta._misfit m, lateral (
    select t.stopped from noeta._task t
    where t.task_id = m.task_id and t.epoch = m.epoch and t.status = 'waiting' and t.kind = any(worker.kinds)
      and t.protocol <= worker.speaks
    offset 0
  ) t
  where m.queue = worker.queue and m.at >= worker.tried_before and worker.code <> all(m.tried)
  order by m.at
$$;
