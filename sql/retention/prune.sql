create function noeta.prune(
  older_than interval, max_tasks int default 1000, filters jsonb default '{}', idle boolean default false
) returns bigint
language plpgsql as $$
declare
  seconds float8 := date_part('epoch', older_than);
  cutoff timestamptz;
  conditions text;
  root text;
  is_live boolean;
  matches boolean;
  tree text[];
  doomed text[] := array[]::text[];
  restarted text;
  restart_seq bigint;
  places tid[];
  count bigint;
begin
  if (seconds between 0 and date_part('epoch', interval '1000 years')) is not true then
    raise 'older_than must be from 0 to 1000 years, not %', older_than using errcode = '22023';
  elsif (max_tasks >= 1) is not true then
    raise 'max_tasks must be 1 or more, not %', max_tasks using errcode = '22023';
  end if;
  cutoff := noeta._now() - make_interval(secs => seconds);
  conditions := noeta._conditions(
    noeta._object('(any)', 'the filters', noeta._printable('(any)', filters), '{kind,queue,tenant,labels,outcome}')
  );

  for root, is_live in execute format(
    $q$(
      select t.task_id, false from noeta._task t where t.parent_id is null and t.ended_at <= $1 and %1$s
      order by t.ended_at
    ) union all (
      select t.task_id, true from noeta._task t
      where $2 and t.parent_id is null and t.status = 'waiting' and %1$s
        and coalesce(t.active_at, t.ended_at, t.created_at) <= $1
      order by coalesce(t.active_at, t.ended_at, t.created_at)
    )$q$,
    conditions
  ) using cutoff, idle loop
    tree := case when is_live then noeta._idle_tree(root, cutoff) else noeta._ended_tree(root, null, cutoff) end;
    continue when tree is null or not noeta._lock_rows(tree, patient => false);
    -- Before the lock it may have had a message or new labels, or been pruned and started again.
    continue when tree is distinct from
      case when is_live then noeta._idle_tree(root, cutoff) else noeta._ended_tree(root, null, cutoff) end;
    if conditions <> 'true' then
      execute format('select exists (select from noeta._task t where t.task_id = $1 and %s)', conditions)
      into matches using root;
      continue when not matches;
    end if;
    if is_live then
      perform noeta._halt(array[root]);
    end if;
    doomed := doomed || tree;
    exit when cardinality(doomed) >= max_tasks;
  end loop;

  perform noeta._delete(doomed);
  count := cardinality(doomed);

  for restarted, restart_seq, places in execute format(
    $q$select r.task_id, max(r.seq), array_agg(r.place) from (
      select r.task_id, r.seq, r.ctid as place from noeta._restarted r
      where r.at <= $1 and (
        select %s from noeta._task t
        where t.task_id = (select own.root_id from noeta._task own where own.task_id = r.task_id)
      )
      order by r.at limit $2 for update skip locked
    ) r
    group by r.task_id$q$,
    conditions
  ) using cutoff, greatest(max_tasks - count, 0) loop
    count := count + 1 + noeta._trim_past(restarted, restart_seq, cutoff);
    delete from noeta._restarted r where r.ctid = any(places);
    exit when count >= max_tasks;
  end loop;
  return count;
end
$$;

comment on function noeta.prune is
'Deletes trees whose every task ended at least `older_than` ago, with their logs, inboxes and files, oldest first.
Returns how many tasks that was: call it, committing each time, until that is 0. It stops once it has `max_tasks`,
but never splits a tree, and passes over one in which a row is locked. It needs `eraser` access.

`filters` may have `kind`, `queue`, `tenant`, `labels` and `outcome`, as for `find`, which a tree''s root must match.
With `idle`, it also deletes live conversations in which nothing has happened for that long: root tasks that wait for a
message, with no open request, timer, deadline or live descendant.

A pruned task is unknown: its id can be started again, and its dedupe keys are forgotten.

Of a task that restarted at least `older_than` ago, it deletes what came before that: the events but the first, the items
that it had read, with their dedupe keys, and the children whose ends it had read. Such a task counts as one.';
