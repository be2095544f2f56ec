-- The ids of a task with this parent and all its descendants, or null unless every one of them had ended by then.
create function noeta._ended_tree(top text, parent text, cutoff timestamptz) returns text[]
language plpgsql as $$
declare
  level text[];
  tree text[];
  over boolean;
begin
  select array_agg(t.task_id), bool_and(t.ended_at <= cutoff is true) into level, over
  from noeta._task t where t.task_id = top and t.parent_id is not distinct from parent;
  while level is not null loop
    if not over then
      return null;
    end if;
    tree := tree || level;
    select array_agg(t.task_id), bool_and(t.ended_at <= cutoff is true) into level, over
    from noeta._task t where t.parent_id = any(level);
  end loop;
  return tree;
end
$$;
