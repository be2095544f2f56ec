-- Keeps the list of activities in flight. An id in both "begun" and "finished" ends its earlier run if it has one in
-- flight, and starts again; otherwise it is over as soon as it began.
--
-- A list of over 32 moves to _activity, so that finishing one does not rewrite them all. In its place the task has one
-- element that counts them, and is an effect if any of them is.
create function noeta._track(task noeta._state, begun jsonb, finished jsonb) returns noeta._state
language plpgsql as $$
declare
  beginning jsonb;
  checked jsonb[] := array[]::jsonb[];
  over text[] := array[]::text[];
  summary jsonb := case when task.in_flight -> 0 ? 'count' then task.in_flight -> 0 end;
  touched jsonb;
  going_on jsonb;
begin
  for i in 0 .. coalesce(jsonb_array_length(finished), 0) - 1 loop
    over := array_append(over, noeta._id(task.task_id, 'each id in finish', finished -> i));
  end loop;

  for i in 0 .. coalesce(jsonb_array_length(begun), 0) - 1 loop
    beginning := noeta._check_activity(task.task_id, begun -> i);
    if task.in_doubt @> jsonb_build_array(jsonb_build_object('id', beginning -> 'id')) then
      raise 'task %: "%" may have happened already, so it cannot begin until a resume says so',
        task.task_id, beginning ->> 'name' using errcode = '22023';
    end if;
    if task.cancel_seq is not null then
      perform noeta._check_cleanup(task, begun -> i);
    end if;
    checked := array_append(checked, beginning);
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

  if summary is null then
    touched := task.in_flight;
  else
    with taken_out as (
      delete from noeta._activity a
      where a.task_id = task.task_id and a.id = any(over || array(select c ->> 'id' from unnest(checked) c))
      returning a.place, a.activity
    )
    select jsonb_agg(taken_out.activity order by taken_out.place) into touched from taken_out;
  end if;

  select jsonb_agg(run.activity order by run.n) into going_on
  from (
    select
      (array_agg(a.activity order by a.n desc))[1] as activity, min(a.n) as n, count(*) as runs,
      a.activity ->> 'id' in (select unnest(over)) as ended
    from jsonb_array_elements(coalesce(touched, '[]') || to_jsonb(checked)) with ordinality a (activity, n)
    group by a.activity ->> 'id', ended
  ) run
  where run.runs > 1 or not run.ended;

  if summary is null and going_on -> 32 is null then
    task.in_flight := going_on;
    return task;
  end if;

  insert into noeta._activity (task_id, id, place, activity)
  select task.task_id, a.activity ->> 'id', coalesce((summary -> 'places')::bigint, 0) + a.n, a.activity
  from jsonb_array_elements(going_on) with ordinality a (activity, n);

  select jsonb_build_array(to_jsonb(now) || jsonb_build_object('effect', now.effects > 0)) into task.in_flight
  from (
    select
      coalesce((summary -> 'count')::bigint, 0) + coalesce(sum(change.sign), 0) as count,
      coalesce((summary -> 'effects')::bigint, 0) + coalesce(sum(change.sign) filter (where a -> 'effect' = 'true'), 0)
        as effects,
      coalesce((summary -> 'places')::bigint, 0) + count(*) as places
    from (values (1, going_on), (-1, case when summary is not null then touched end)) change (sign, activities),
      jsonb_array_elements(change.activities) a
  ) now
  where now.count > 0;
  if (task.in_flight -> 0 -> 'count')::bigint > 100000 then
    raise 'task %: it has over the limit of 100000 activities in flight', task.task_id using errcode = '54000';
  end if;
  return task;
end
$$;
