-- The next part of a log: about 4 MiB, and at least one event. "seq" is the last event in it.
create function noeta._log_part(task_id text, after_seq bigint) returns table (seq bigint, events jsonb)
language sql stable as $$
  -- From rows, because jsonb_agg of jsonb_build_object encodes each event twice.
  select max(part.seq), coalesce(to_jsonb(array_agg((part.seq, part.type, part.data)::noeta._entry)), '[]')
  from (
    select e.seq, e.type, e.data, sum(e.bytes + 64) over (order by e.seq rows unbounded preceding) as bytes
    from noeta._event e
    where e.task_id = _log_part.task_id and e.seq > after_seq and e.seq <= after_seq + 20000
    order by e.seq
  ) part
  where part.bytes <= 4 * 1024 * 1024 or part.seq = after_seq + 1
$$;
