-- The next part of a log, without what has been rewound: about 4 MiB, and at least one event. "seq" is the last in it.
create function noeta._log_part(task_id text, after_seq bigint) returns table (seq bigint, events jsonb)
language sql stable as $$
  -- From rows, because jsonb_agg of jsonb_build_object encodes each event twice.
  select max(part.seq), coalesce(to_jsonb(array_agg((part.seq, part.type, part.data)::noeta._entry)), '[]')
  from (
    select
      coalesce(max(f.last_seq) filter (where f.first_seq <= after_seq + 1), after_seq) + 1 as first_seq,
      range_agg(int8range(f.first_seq, f.last_seq + 1)) as forgotten
    from noeta._forgotten f where f.task_id = _log_part.task_id and f.last_seq > after_seq
  ) log, lateral (
    select e.seq, e.type, e.data, sum(e.bytes + 64) over (order by e.seq rows unbounded preceding) as bytes
    from noeta._event e
    where e.task_id = _log_part.task_id and e.seq >= log.first_seq and e.seq < log.first_seq + 20000
      and (e.seq <@ log.forgotten) is not true
    order by e.seq
  ) part
  where part.bytes <= 4 * 1024 * 1024 or part.seq = log.first_seq
$$;
