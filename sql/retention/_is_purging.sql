-- Whether a tree's purge has begun. _halt marks its root with a seq of 0, which no other task has.
create function noeta._is_purging(root_id text) returns boolean
language plpgsql stable as $$
begin
  return exists (select from noeta._task t where t.task_id = _is_purging.root_id and t.seq = 0);
end
$$;
