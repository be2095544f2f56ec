-- Up to max_tasks tasks that meet a condition, latest "at" first, and by id among equals. They come after a position.
-- "source" is what to read: it must provide "t", and whatever "at" names.
create function noeta._page(
  source text, at text, conditions text, after_at timestamptz, after_id text, max_tasks bigint
) returns table (task_id text, cursor text)
language plpgsql stable as $$
begin
  for task_id, cursor in execute format(
    $q$select p.task_id collate "default", encode(convert_to(noeta._iso(p.at) || '_' || p.task_id, 'UTF8'), 'hex')
    from (
      select t.task_id, %2$s as at from %1$s
      where %3$s and %2$s <= $1 and (%2$s < $1 or t.task_id > $2) order by 2 desc, 1 limit $3
    ) p$q$,
    source, at, conditions
  ) using after_at, after_id, max_tasks loop
    return next;
  end loop;
end
$$;
