-- What a task's own model calls, and the children whose ends it has taken, have used. A fork's past is not its own.
create function noeta._own_usage(task noeta._state) returns jsonb
language plpgsql stable as $$
begin
  return (
    select coalesce(jsonb_object_agg(total.key, total.amount), '{}') from (
      select used.key, sum(noeta._amount(used.value)) as amount
      from noeta._event e,
        jsonb_path_query(e.data, case e.type
          when 'InputTaken' then '$.items[*] ? (@.type == "ChildEnded").usage' else '$.usage'
        end::jsonpath) usage,
        jsonb_each(case when jsonb_typeof(usage) = 'object' then usage end) used
      where e.task_id = task.task_id and e.seq > coalesce(task.forked_seq, 0)
        and (noeta._is_model_call(e.type) or e.type = 'InputTaken')
      group by used.key
    ) total
    where total.amount is not null
  );
end
$$;

-- Logs TaskRewound for a locked task whose timers and children are as they should be. The event has what a holder could
-- otherwise learn only from the events that it is no longer given.
create function noeta._log_rewind(task noeta._state, before_seq bigint, ordered_by jsonb) returns noeta._state
language plpgsql as $$
begin
  task := noeta._log(task, 'TaskRewound', ordered_by || jsonb_build_object(
    'before_seq', before_seq, 'through', task.inbox_seq, 'usage', noeta._own_usage(task),
    'children', array(
      select c.task_id from noeta._task c
      where c.parent_id = task.task_id and c.outcome is null and c.cancel_seq is null order by c.task_id
    ),
    'timers', array(
      select jsonb_build_object('name', m.name, 'at', noeta._iso(m.fire_at), 'text', m.text) from noeta._timer m
      where m.task_id = task.task_id order by m.fire_at, m.set_seq, m.name
    )
  ));
  perform noeta._forget(task.task_id, before_seq, task.seq);

  -- From here on, this is the event that set them: see _timers_before.
  update noeta._timer m set set_seq = task.seq where m.task_id = task.task_id;
  task.timer_at := (select min(m.fire_at) from noeta._timer m where m.task_id = task.task_id);
  task.protocol := greatest(task.protocol, 2);
  return task;
end
$$;
