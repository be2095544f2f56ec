-- Up to "most" events of these types between two seqs, leaving out what has been rewound: the first ones in order, or
-- the last ones from the end. It jumps over each forgotten part, so it costs no more than what it finds.
create function noeta._remembered(
  task_id text, after_seq bigint, before_seq bigint, types text[], most bigint, backwards boolean
) returns setof noeta._event
language plpgsql stable as $$
declare
  gap noeta._forgotten;
  got bigint;
begin
  while after_seq + 1 < before_seq and most is distinct from 0 loop
    if backwards then
      -- The part that the next event lies in, if it does, and otherwise the nearest before it.
      select f.* into gap from noeta._forgotten f
      where f.task_id = _remembered.task_id and f.last_seq >= before_seq - 1 order by f.last_seq limit 1;
      if (gap.first_seq < before_seq) is not true then
        select f.* into gap from noeta._forgotten f
        where f.task_id = _remembered.task_id and f.last_seq < before_seq order by f.last_seq desc limit 1;
      end if;
      return query
      select e.* from noeta._event e
      where e.task_id = _remembered.task_id and e.seq > greatest(after_seq, gap.last_seq) and e.seq < before_seq
        and e.type = any(types) and jsonb_typeof(e.data) = 'object'
      order by e.seq desc limit most;
      before_seq := gap.first_seq;
    else
      select f.* into gap from noeta._forgotten f
      where f.task_id = _remembered.task_id and f.last_seq > after_seq order by f.last_seq limit 1;
      return query
      select e.* from noeta._event e
      where e.task_id = _remembered.task_id and e.seq > after_seq and e.seq < least(before_seq, gap.first_seq)
        and e.type = any(types) and jsonb_typeof(e.data) = 'object'
      order by e.seq limit most;
      after_seq := gap.last_seq;
    end if;
    get diagnostics got = row_count;
    most := most - got;
  end loop;
end
$$;
