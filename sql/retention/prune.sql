create function noeta.prune(older_than interval, max_tasks int default 1000) returns bigint
language plpgsql as $$
declare
  seconds float8 := date_part('epoch', older_than);
  cutoff timestamptz;
  root text;
  tree text[];
  doomed text[] := array[]::text[];
begin
  if (seconds between 0 and date_part('epoch', interval '1000 years')) is not true then
    raise 'older_than must be from 0 to 1000 years, not %', older_than using errcode = '22023';
  elsif (max_tasks >= 1) is not true then
    raise 'max_tasks must be 1 or more, not %', max_tasks using errcode = '22023';
  end if;
  cutoff := noeta._now() - make_interval(secs => seconds);

  for root in
    select t.task_id from noeta._task t where t.parent_id is null and t.ended_at <= cutoff order by t.ended_at
  loop
    tree := noeta._ended_tree(root, cutoff);
    continue when tree is null or not noeta._lock_rows(tree, patient => false);
    -- Another prune may have had it, and its id may be in use again.
    continue when noeta._ended_tree(root, cutoff) is null;
    doomed := doomed || tree;
    exit when cardinality(doomed) >= max_tasks;
  end loop;

  -- An ended task has no timers, requests or snapshot.
  delete from noeta._event e where e.task_id = any(doomed);
  delete from noeta._inbox i where i.task_id = any(doomed);
  delete from noeta._task t where t.task_id = any(doomed);
  return cardinality(doomed);
end
$$;

comment on function noeta.prune is
'Deletes trees whose every task ended at least `older_than` ago, with their logs and inboxes, oldest first. Returns how
many tasks that was: call it, committing each time, until that is 0. It stops once it has `max_tasks`, but never splits
a tree, and passes over one in which a row is locked. Only the owner can call it.

A pruned task is unknown: its id can be started again, and its dedupe keys are forgotten.';
