create function noeta.prune(older_than interval, max_tasks int default 1000) returns bigint
language plpgsql as $$
declare
  seconds float8 := date_part('epoch', older_than);
  cutoff timestamptz;
  root text;
  tree text[];
  doomed text[] := array[]::text[];
  restart record;
  count bigint;
begin
  if (seconds between 0 and date_part('epoch', interval '1000 years')) is not true then
    raise 'older_than must be from 0 to 1000 years, not %', older_than using errcode = '22023';
  elsif (max_tasks >= 1) is not true then
    raise 'max_tasks must be 1 or more, not %', max_tasks using errcode = '22023';
  end if;
  cutoff := noeta._now() - make_interval(secs => seconds);

  for root in
    select t.task_id from noeta._state t where t.parent_id is null and t.ended_at <= cutoff order by t.ended_at
  loop
    tree := noeta._ended_tree(root, null, cutoff);
    continue when tree is null or not noeta._lock_rows(tree, patient => false);
    -- Another prune may have had it, and its id may be in use again.
    continue when noeta._ended_tree(root, null, cutoff) is null;
    doomed := doomed || tree;
    exit when cardinality(doomed) >= max_tasks;
  end loop;

  perform noeta._delete(doomed);
  count := cardinality(doomed);

  for restart in
    select r.task_id, max(r.seq) as seq, array_agg(r.place) as places from (
      select r.task_id, r.seq, r.ctid as place from noeta._restarted r where r.at <= cutoff
        and (select true from noeta._state t where t.task_id = r.task_id)
      order by r.at limit greatest(max_tasks - count, 0) for update skip locked
    ) r
    group by r.task_id
  loop
    count := count + 1 + noeta._trim_past(restart.task_id, restart.seq, cutoff);
    delete from noeta._restarted r where r.ctid = any(restart.places);
    exit when count >= max_tasks;
  end loop;
  return count;
end
$$;

comment on function noeta.prune is
'Deletes trees whose every task ended at least `older_than` ago, with their logs and inboxes, oldest first. Returns how
many tasks that was: call it, committing each time, until that is 0. It stops once it has `max_tasks`, but never splits
a tree, and passes over one in which a row is locked. Only the owner can call it.

A pruned task is unknown: its id can be started again, and its dedupe keys are forgotten.

Of a task that restarted at least `older_than` ago, it deletes what came before that: the events but the first, the items
that it had read, with their dedupe keys, and the children whose ends it had read. Such a task counts as one.';
