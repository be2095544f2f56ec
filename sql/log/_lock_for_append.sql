-- Locks what appends will write: their tasks, whoever they deliver to, the parents of tasks that may end, and the
-- trees that an end or a Cancel reaches.
create function noeta._lock_for_append(
  task_ids text[], ending_ids text[], deliveries noeta._delivery[], patient boolean
) returns void
language plpgsql as $$
declare
  wanted text[] := task_ids;
  trees text[];
begin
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
end
$$;
