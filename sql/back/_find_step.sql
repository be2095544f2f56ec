-- The step, transaction or child that a person means, by its number or else by its name, with its first record's seq.
create function noeta._find_step(task noeta._state, named text, out op numeric, out seq bigint, out child_id text)
language plpgsql stable as $$
declare
  ops numeric[];
begin
  with step as materialized (
    select r.op, min(r.seq) as seq, min(r.data ->> 'name') as name, min(r.data ->> 'child_id') as child_id
    from noeta._standing(task.task_id, task.log_from, task.seq + 1) r
    where r.data ->> 'on' in ('step', 'transaction', 'spawn') group by r.op
  )
  select array_agg(step.op order by step.op), min(step.seq), min(step.child_id) into ops, seq, child_id from step
  where named = case when named in (select s.op::text from step s) then step.op::text else step.name end;

  if cardinality(ops) > 1 then
    raise 'task %: % steps are named "%", so give the number of one: %',
      task.task_id, cardinality(ops), named, left(array_to_string(ops, ', '), 1000) using errcode = '22023';
  end if;
  op := ops[1];
end
$$;
