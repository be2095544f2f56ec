-- A workflow's records of its operations that count, between two seqs: those that no later retry there has made void.
create function noeta._standing(task_id text, from_seq bigint, before_seq bigint)
returns table (seq bigint, type text, op numeric, data jsonb, at timestamptz)
language plpgsql stable as $$
declare
  seqs bigint[];
  from_ops numeric[];
  again jsonb;
begin
  with retry as materialized (
    select e.seq, e.data from noeta._event e
    where e.task_id = _standing.task_id and e.seq between from_seq and before_seq - 1 and e.type = 'TaskRetried'
  )
  select array_agg(r.seq), array_agg((r.data -> 'from_op')::numeric), (
    select jsonb_object_agg(one, retry.seq order by retry.seq)
    from retry, jsonb_array_elements_text(retry.data -> 'again') one
  )
  into seqs, from_ops, again from retry r;

  return query
  select r.seq, r.type, r.op, r.data, r.at
  from (
    select e.seq, e.type, e.data, e.at, case jsonb_typeof(e.data -> 'op') when 'number' then e.data -> 'op' end::numeric
    from noeta._event e where e.task_id = _standing.task_id and e.seq between from_seq and before_seq - 1
    offset 0
  ) r (seq, type, data, at, op)
  where r.op is not null and ((again -> r.op::text)::bigint > r.seq) is not true
    and not exists (select from unnest(seqs, from_ops) v (seq, from_op) where v.seq > r.seq and v.from_op <= r.op);
end
$$;
