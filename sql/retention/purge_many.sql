create function noeta.purge_many(filters jsonb, max_rows int default 10000) returns table (deleted bigint, done boolean)
language plpgsql as $$
declare
  conditions text;
  facet bigint;
  source text := 'noeta._task t';
  at text := 'coalesce(t.active_at, t.ended_at, t.created_at)';
  roots text[];
  is_whole_tenant boolean;
begin
  perform noeta._check_purge(max_rows);
  filters := noeta._object('(any)', 'the filters', noeta._printable('(any)', filters), '{tenant,labels}');
  conditions := noeta._conditions(filters) || ' and t.parent_id is null';
  if filters = '{}' or filters -> 'labels' = '{}' then
    raise 'a purge needs a tenant or at least one label, and no empty set of labels' using errcode = '22023';
  end if;
  facet := noeta._rarest_facet(filters);
  if facet is not null then
    source := noeta._listed_under(facet);
    at := 'l.active_at';
  end if;

  is_whole_tenant := not filters ? 'labels' and (filters ->> 'tenant' <> noeta._scope()) is not true;
  -- First, or they would start more.
  if is_whole_tenant then
    delete from noeta._timetable s where s.tenant = filters ->> 'tenant';
  end if;

  roots := array(select p.task_id from noeta._page(source, at, conditions, 'infinity', '', max_rows / 10 + 1) p);
  -- A task may lose its label while this waits for it, and its id may even pass to another.
  execute format(
    'select array(select t.task_id from noeta._task t where t.task_id = any($1) and %s'
    ' order by t.task_id for no key update)',
    conditions
  ) into roots using roots;

  deleted := noeta._purge(roots, max_rows);
  done := not exists (select from noeta._page(source, at, conditions, 'infinity', '', 1));
  -- Last, when no task is left to add to them.
  if done and is_whole_tenant then
    delete from noeta._spent s where s.scope = 'tenant' and s.key = filters ->> 'tenant';
  end if;
  return next;
end
$$;

comment on function noeta.purge_many is
'Purges the trees whose roots match `filters`, which has a `tenant`, `labels`, or both, as for `find`. An empty filter
raises `22023`. Call it, committing each time, until `done`. Each call takes up to a tenth as many trees as `max_rows`,
and the others run on until their turn comes. With a `tenant` alone, it also deletes that tenant''s schedules, and
its totals in `spent`.';
