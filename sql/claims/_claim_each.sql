-- Claims up to "most" of some locked, ready tasks by the general rules. Returns those that are now running, with their
-- sizes, and the ids of those that it passed over, or that turned out not to run. "taken" is how many bytes of large
-- tasks this claim has already, and "max_seals" how many seals the next task may have.
create function noeta._claim_each(
  task_ids text[], most int, worker text, lease interval, max_bytes bigint, inout taken bigint, inout max_seals bigint,
  out claimed noeta._state[], out sizes bigint[], out passed text[]
)
language plpgsql as $$
declare
  now timestamptz := noeta._now();
  task noeta._state;
  size bigint;
  may_run boolean;
  changed noeta._state[];
  ended noeta._state[];
begin
  claimed := '{}';
  passed := '{}';
  foreach task in array noeta._load(task_ids, patient => true) loop
    exit when cardinality(claimed) = most;
    size := coalesce(noeta._bytes_to_read(task), 0);

    if not task.interrupted or noeta._must_park(task) is null then
      may_run := (task.seals + task.interrupted::int > max_seals) is not true
        and (size > 64 * 1024 and (taken >= max_bytes or (taken > 0 and taken + size > 4 * 1024 * 1024))) is not true;
    elsif task.unattended or task.cancel_seq is not null then
      -- A seal that ends a task tells its parent and children, out of the lock order, so it must not wait for them.
      may_run := noeta._lock(array_remove(array[task.parent_id], null), array[task.task_id], patient => false);
    else
      may_run := true;
    end if;
    if not may_run then
      passed := array_append(passed, task.task_id);
      continue;
    end if;

    task := noeta._grant(task, worker, lease, now);
    if task.status = 'running' then
      task := noeta._take(task, now);
      changed := array_append(changed, task);
      task.new_events := null;
      claimed := array_append(claimed, task);
      sizes := array_append(sizes, size);
      taken := taken + case when size > 64 * 1024 then size else 0 end;
      -- A crash seals all that a worker holds, and a third seal stops a task. So one with two gets no such company.
      if max_seals > 2 - task.seals then
        max_seals := greatest(2 - task.seals, 0);
      end if;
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
