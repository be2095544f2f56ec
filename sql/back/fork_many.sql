create function noeta.fork_many(task_ids text[], before_step text, on_behalf_of text default null)
returns table (task_id text, new_task_id text, error_code text, error text)
language plpgsql as $$
declare
  task noeta._state;
  seq bigint;
begin
  if cardinality(task_ids) > 1000 then
    raise '% tasks in one call, over the limit of 1000', cardinality(task_ids) using errcode = '54000';
  end if;
  perform noeta._id(null, 'before_step', to_jsonb(before_step));

  foreach task_id in array coalesce(task_ids, '{}') loop
    new_task_id := null;
    error_code := null;
    error := null;
    begin
      select t.* into task from noeta._state t where t.task_id = fork_many.task_id;
      seq := (noeta._find_step(task, before_step)).seq;
      if seq is null and task.task_id is not null then
        raise 'task %: it has no step "%"', task_id, before_step using errcode = '22023';
      end if;
      new_task_id := noeta.fork(task_id, seq, null, on_behalf_of);
    exception when sqlstate '22023' or sqlstate '54000' or sqlstate 'NT001' then
      get stacked diagnostics error_code = returned_sqlstate, error = message_text;
    end;
    return next;
  end loop;
end
$$;

comment on function noeta.fork_many is
'Forks each of up to 1,000 workflows just before a step, which is named as for `retry`, and returns a row for each, in
order. One that is refused has its `error_code` and `error`, and does not hold the others back.';
