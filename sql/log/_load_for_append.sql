-- Locks what appends will write: their tasks, whoever they deliver to, the parents of tasks that may end, and the
-- trees that an end or a Cancel reaches. Returns their tasks, in order.
create function noeta._load_for_append(
  task_ids text[], ending_ids text[], deliveries noeta._delivery[], patient boolean
) returns noeta._state[]
language plpgsql as $$
declare
  tasks noeta._state[];
  task noeta._state;
  alone boolean := deliveries is null;
  wanted text[] := task_ids;
  trees text[];
begin
  -- With no waiting there is no lock order to keep, so the rows can be read first. Mostly they are all that is needed.
  if not patient then
    tasks := noeta._load(task_ids, patient => false);
    foreach task in array tasks loop
      if task.task_id is null or (ending_ids is not null and (task.parent_id is not null or task.has_children)) then
        alone := false;
      end if;
    end loop;
    if alone then
      return tasks;
    end if;
  elsif alone and ending_ids is null and cardinality(task_ids) = 1 then
    return noeta._load(task_ids, patient => true);
  end if;

  if ending_ids is not null then
    select
      wanted || array_agg(distinct t.parent_id) filter (where t.parent_id is not null),
      array_agg(t.task_id) filter (where t.has_children)
    into wanted, trees
    from noeta._task t where t.task_id = any(ending_ids);
  end if;

  if deliveries is not null then
    select wanted || array_agg(d.task_id), trees || array_agg(d.task_id) filter (where noeta._is_full_cancel(d.item))
    into wanted, trees
    from unnest(deliveries) d;
  end if;

  if not noeta._lock(wanted, trees, patient) then
    raise 'task %: another transaction has locked it, or a task that it must write to', task_ids[1]
      using errcode = '55P03';
  end if;
  return noeta._load(task_ids, patient => true);
end
$$;
