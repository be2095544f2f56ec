-- The ready tasks of a line, for a worker that speaks this protocol. A caller orders them by priority and age.
create function noeta._in_line(queue text, share bigint, lane bigint, line noeta._line, speaks smallint)
returns table (task_id text, priority smallint, ready_at timestamptz, concurrency_limit int)
language sql stable as $$
  select t.task_id, t.priority, t.ready_at, t.concurrency_limit from noeta._task t
  where t.queue = _in_line.queue and t.kind = line.kind and t.share = _in_line.share and t.lane = _in_line.lane
    and t.status = 'ready' and t.priority <= line.highest and t.priority >= line.lowest and t.ready_at >= line.since
    and t.protocol <= speaks
$$;
