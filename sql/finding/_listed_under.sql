-- A source for _page: the tasks "t" that have a facet, with their rows "l" in its list.
create function noeta._listed_under(facet bigint) returns text
language sql stable as $$
  select format(
    '(select * from noeta._label l where l.facet = %L) l,'
    ' lateral (select * from noeta._task t where t.task_id = l.task_id offset 0) t',
    facet
  )
$$;
