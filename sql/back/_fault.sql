-- Where an ended task went wrong: how many "calls" it had made by then, the "ops" among those that came to nothing, and
-- the failed children that it had "handled". Its last holder says so in "end". If it did not, this reads the log.
create function noeta._fault(task noeta._state) returns jsonb
language plpgsql stable as $$
declare
  ending jsonb;
  fault jsonb;
  failed_at bigint;
begin
  select e.data into ending from noeta._event e where e.task_id = task.task_id and e.seq = task.seq;
  if ending ? 'fault' then
    return '{"ops": [], "handled": []}' || jsonb_strip_nulls(ending -> 'fault');
  end if;

  select least(task.seq, (
    select max(r.seq) from noeta._standing(task.task_id, task.log_from, task.seq) r
    where r.type = 'StepFinished' and starts_with(ending #>> '{error,traceback}', r.data #>> '{error,traceback}')
  ), min(e.seq))
  into failed_at
  from noeta._event e, jsonb_array_elements(e.data -> 'items') item
  where e.task_id = task.task_id and e.seq > task.log_from and e.type = 'InputTaken' and (
    (item -> 'seq')::bigint = task.cancel_seq
    or starts_with(ending #>> '{error,message}', format('task %s ', item ->> 'child_id'))
  );

  with last as (
    select distinct on (r.op) r.*, min(r.seq) over (partition by r.op) as first_seq
    from noeta._standing(task.task_id, task.log_from, task.seq) r order by r.op, r.seq desc
  ),
  made as (
    select coalesce(max(last.op) + 1, 0) as calls, max(last.first_seq) as seq from last
    where last.first_seq <= failed_at
  )
  select jsonb_build_object(
    'calls', made.calls,
    'ops', array(
      select last.op from last
      where case last.type
        when 'StepFinished' then not last.data ? 'result' and (last.seq >= failed_at or last.data ? 'retry_at')
        when 'StepStarted' then not exists (
          select from noeta._inbox i
          where i.task_id = task.task_id and i.at >= last.at and i.item #>> '{resume,action}' = 'result'
        )
      end
    ),
    'handled', array(
      select item ->> 'child_id' from noeta._event e, jsonb_array_elements(e.data -> 'items') item
      where e.task_id = task.task_id and e.seq between task.log_from and least(coalesce(made.seq, 0), failed_at - 1)
        and e.type = 'InputTaken' and item ->> 'status' <> 'completed'
    )
  )
  into fault from made;
  return fault;
end
$$;
