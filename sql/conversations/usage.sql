create function noeta.usage(task_id text) returns jsonb
language plpgsql stable as $$
begin
  if not exists (select from noeta._state t where t.task_id = usage.task_id) then
    raise 'task %: no such task', left(task_id, 512) using errcode = 'NT001';
  end if;
  return (
    with recursive tree as (
      select t.task_id, coalesce(t.forked_seq, 0) as after_seq from noeta._task t where t.task_id = usage.task_id
      union all
      select unnest(array(select c.task_id from noeta._task c where c.parent_id = tree.task_id)), 0 from tree
    ),
    total as (
      select spent.key, sum(spent.value::numeric) as amount
      from tree,
        lateral (
          select e.data -> 'usage' as usage from noeta._event e
          where e.task_id = tree.task_id and e.seq > tree.after_seq and noeta._is_model_call(e.type)
            and jsonb_typeof(e.data -> 'usage') = 'object'
          offset 0
        ) event,
        jsonb_each(event.usage) spent
      where jsonb_typeof(spent.value) = 'number'
      group by spent.key
    )
    select coalesce(jsonb_object_agg(total.key, total.amount), '{}') from total
  );
end
$$;

comment on function noeta.usage is
'What a task and all its descendants, live or ended, have spent on models so far: `requests`, `input_tokens`,
`output_tokens`, `cache_read_tokens` and `cache_write_tokens`. What was rewound still counts, and what a fork copied
does not.';
