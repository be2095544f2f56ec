-- Claims locked, ready tasks by the general rules. Returns those that are now running, with their sizes, and the ids of
-- the others: those that turned out not to run, and the large ones for which there is no room. "taken" is how many
-- bytes of large ones this claim has already.
create function noeta._claim_each(
  task_ids text[], worker text, lease interval, max_bytes bigint, inout taken bigint,
  out claimed noeta._state[], out sizes bigint[], out passed text[]
)
language plpgsql as $$
declare
  now timestamptz := noeta._now();
  task noeta._state;
  size bigint;
  changed noeta._state[];
  ended noeta._state[];
begin
  claimed := '{}';
  passed := '{}';
  foreach task in array noeta._load(task_ids, patient => true) loop
    size := coalesce(noeta._bytes_to_read(task), 0);
    if size > 64 * 1024 and (taken >= max_bytes or (taken > 0 and taken + size > 4 * 1024 * 1024)) then
      passed := array_append(passed, task.task_id);
      continue;
    end if;

    -- A seal that ends a task tells its parent and children, out of the lock order, so it must not wait for them.
    if task.interrupted and (task.unattended or task.cancel_seq is not null) and noeta._must_park(task) is not null then
      if not noeta._lock(array_remove(array[task.parent_id], null), array[task.task_id], patient => false) then
        passed := array_append(passed, task.task_id);
        continue;
      end if;
    end if;

    task := noeta._grant(task, worker, lease, now);
    if task.status = 'running' then
      task := noeta._take(task, now);
      changed := array_append(changed, task);
      task.new_events := null;
      claimed := array_append(claimed, task);
      sizes := array_append(sizes, size);
      taken := taken + case when size > 64 * 1024 then size else 0 end;
    else
      changed := array_append(changed, task);
      passed := array_append(passed, task.task_id);
      if task.status = 'ended' then
        ended := array_append(ended, task);
      end if;
    end if;
  end loop;

  if changed is not null then
    perform noeta._save(changed);
  end if;
  if ended is not null then
    perform noeta._report_ends(ended);
  end if;
end
$$;
