-- Deletes what came before a task's restart at this seq: the log, the items that it had read, and the children whose
-- ends it had heard of. Returns how many tasks those were. Nothing reads these rows now, so the task is not locked.
create function noeta._trim_past(task_id text, restart_seq bigint, cutoff timestamptz) returns int
language plpgsql as $$
declare
  restart jsonb;
  report record;
  tree text[];
  doomed text[] := array[]::text[];
  kept bigint[] := array[]::bigint[];
begin
  select e.data - 'input' into restart from noeta._event e
  where e.task_id = _trim_past.task_id and e.seq = restart_seq;

  for report in
    select i.seq, i.item ->> 'child_id' as child_id from noeta._inbox i
    where i.task_id = _trim_past.task_id and i.seq <= (restart -> 'through')::bigint
      and starts_with(i.dedupe_key, 'child:')
  loop
    tree := noeta._ended_tree(report.child_id, task_id, cutoff);
    if tree is not null and noeta._lock_rows(tree, patient => false) then
      doomed := doomed || tree;
    elsif exists (select from noeta._task t where t.task_id = report.child_id and t.parent_id = _trim_past.task_id) then
      kept := array_append(kept, report.seq);
    end if;
  end loop;
  perform noeta._delete(doomed);

  delete from noeta._event e where e.task_id = _trim_past.task_id and e.seq between 2 and restart_seq - 1;
  delete from noeta._inbox i
  where i.task_id = _trim_past.task_id and i.seq <= (restart -> 'through')::bigint and i.seq <> all(kept) and (
    i.item ->> 'type' in ('External', 'Say')
    and i.seq >= (restart #> array['unread', coalesce(i.item ->> 'name', ''), '0'])::bigint
  ) is not true;
  return cardinality(doomed);
end
$$;
