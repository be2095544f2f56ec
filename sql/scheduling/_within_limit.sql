-- Those of the tasks just picked from a lane that its limit lets run, when "held" places are taken.
--
-- A task that will hold its place must not take that of an earlier one which was only passed over for being locked. It
-- would keep that one waiting for as long as it lives.
create function noeta._within_limit(picked text[], held bigint, lines noeta._line[], speaks smallint, admitted text[])
returns text[]
language plpgsql as $$
begin
  return picked[:coalesce((
    select min(p.n)::int - 1
    from unnest(picked) with ordinality p (id, n),
      lateral (select t.* from noeta._task t where t.task_id = p.id offset 0) task
    where held + p.n + case when not task.holds then 0 else (
      select count(*) from unnest(lines) line, lateral (
        select * from noeta._in_line(task.queue, task.share, task.lane, line, speaks) t
        where t.task_id <> all(admitted) order by t.priority desc, t.ready_at limit cardinality(picked) + 16
      ) ahead
      where (-ahead.priority, ahead.ready_at) < (-task.priority, task.ready_at) and ahead.task_id <> all(picked)
    ) end > task.concurrency_limit
  ), cardinality(picked))];
end
$$;
