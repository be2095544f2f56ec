-- The ids of a task and its descendants. By parent, which has an index, and not by root_id, which has none.
create function noeta._tree(top text) returns text[]
language plpgsql stable as $$
declare
  level text[] := array[top];
  tree text[];
begin
  while level is not null loop
    tree := tree || level;
    select array_agg(t.task_id) into level from noeta._task t where t.parent_id = any(level);
  end loop;
  return tree;
end
$$;
