-- Keeps the list of activities in flight. An id in both "begun" and "finished" ends its earlier run if it has one in
-- flight, and starts again; otherwise it is over as soon as it began.
create function noeta._track(task noeta._state, begun jsonb, finished jsonb) returns noeta._state
language plpgsql stable as $$
declare
  id text := task.task_id;
  activity jsonb;
  checked jsonb[] := array[]::jsonb[];
  over text[] := array[]::text[];
begin
  for i in 0 .. coalesce(jsonb_array_length(finished), 0) - 1 loop
    over := array_append(over, noeta._id(id, 'each id in finish', finished -> i));
  end loop;

  for i in 0 .. coalesce(jsonb_array_length(begun), 0) - 1 loop
    activity := noeta._check_activity(id, begun -> i);
    if task.in_doubt @> jsonb_build_array(jsonb_build_object('id', activity -> 'id')) then
      raise 'task %: "%" may have happened already, so it cannot begin until a resume says so', id, activity ->> 'name'
        using errcode = '22023';
    end if;
    if task.cancel_seq is not null then
      perform noeta._check_cleanup(task, begun -> i);
    end if;
    checked := array_append(checked, activity);
  end loop;

  if task.in_doubt is not null then
    task.in_doubt := noeta._without(task.in_doubt, over);
  end if;

  if task.in_flight is null then
    task.baseline_seq := task.seq;
  end if;

  -- One thing at a time is the usual way, and needs no query.
  if task.in_flight is null and cardinality(checked) = 1 and cardinality(over) = 0 then
    task.in_flight := to_jsonb(checked);
    return task;
  elsif cardinality(checked) = 0 and task.in_flight -> 1 is null and task.in_flight -> 0 ->> 'id' = any(over) then
    task.in_flight := null;
    return task;
  end if;

  task.in_flight := noeta._payload(id, 'the list of activities in flight', (
    select jsonb_agg(run.activity order by run.n)
    from (
      select
        (array_agg(a.activity order by a.n desc))[1] as activity, min(a.n) as n, count(*) as runs,
        a.activity ->> 'id' in (select unnest(over)) as ended
      from jsonb_array_elements(coalesce(task.in_flight, '[]') || to_jsonb(checked)) with ordinality a (activity, n)
      group by a.activity ->> 'id', ended
    ) run
    where run.runs > 1 or not run.ended
  ));
  return task;
end
$$;
