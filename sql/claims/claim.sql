create function noeta.claim(
  worker text, queue text default 'default', max_tasks int default 1, lease interval default '30 s',
  kinds text[] default null, options jsonb default '{}'
) returns table (
  task_id text, kind text, epoch bigint, seq bigint, inputs jsonb, snapshot jsonb, events jsonb, more boolean,
  cancelled boolean, kept_lost boolean, seals int, unattended boolean,
  snapshot_seq bigint, parent_id text, root_id text, depth int, lease_until timestamptz, now timestamptz
)
language plpgsql as $$
declare
  speaks smallint := noeta._protocol('(none)', noeta._object('(none)', 'options', coalesce(options, '{}'), '{protocol}'));
  task noeta._task;
  taken noeta._taken;
  any_due boolean;
  any_keyed boolean;
  candidates noeta._task[];
  passed text[] := array[]::text[];
  passed_before int;
  claimed noeta._task[] := array[]::noeta._task[];
  claimed_inputs jsonb[] := array[]::jsonb[];
  changed noeta._task[];
  ended noeta._task[];
begin
  worker := noeta._id(null, 'worker', to_jsonb(worker));
  queue := noeta._id(null, 'queue', to_jsonb(queue));
  lease := noeta._lease(lease);
  if (max_tasks >= 1) is not true then
    raise 'max_tasks must be 1 or more, not %', max_tasks using errcode = '22023';
  end if;

  now := noeta._now();
  -- One cheap look settles the usual case, in which nothing has fallen due and no task has a concurrency key.
  select
    exists (
      select from noeta._task t
      where t.queue = claim.queue and t.status <> 'ready' and coalesce(t.lease_until, t.ready_at) <= now
    ),
    exists (select from noeta._task t where t.queue = claim.queue and t.status = 'ready' and t.lane > 0)
  into any_due, any_keyed;
  if any_due then
    perform noeta._promote(queue, kinds, max_tasks, spare => 1000);
    now := noeta._now();
  end if;

  -- One round, unless some of the tasks that it locks turn out not to run.
  loop
    passed_before := cardinality(passed);
    changed := null;

    if any_keyed or any_due then
      candidates := noeta._admit(queue, kinds, speaks, max_tasks - cardinality(claimed), passed);
    else
      candidates := array(
        select t from noeta._task t
        where t.queue = claim.queue and t.status = 'ready' and t.lane = 0 and (kinds is null or t.kind = any(kinds))
          and t.protocol <= speaks and t.task_id <> all(passed)
        order by t.priority desc, t.ready_at limit max_tasks - cardinality(claimed)
        for no key update skip locked
      );
    end if;

    foreach task in array candidates loop
      -- A seal that ends a task tells its parent and children, out of the lock order, so it must not wait for them.
      if task.interrupted and (task.unattended or task.cancel_seq is not null)
        and noeta._must_park(task) is not null then
        if not noeta._lock(array_remove(array[task.parent_id], null), array[task.task_id], patient => false) then
          passed := array_append(passed, task.task_id);
          continue;
        end if;
      end if;

      task := noeta._grant(task, worker, lease, now);
      if task.status = 'running' then
        taken := noeta._take(task, now);
        task := taken.task;
        changed := array_append(changed, task);
        task.new_events := null;
        claimed := array_append(claimed, task);
        claimed_inputs := array_append(claimed_inputs, taken.inputs);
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
      ended := null;
    end if;
    exit when cardinality(passed) = passed_before;
  end loop;

  if cardinality(claimed) > 0 then
    return query
    select
      t.task_id, t.kind, t.epoch, coalesce(part.seq, t.seq), c.inputs,
      case when t.snapshot_seq is not null then (select s.state from noeta._snapshot s where s.task_id = t.task_id) end,
      part.events, coalesce(part.seq < t.seq, false) or t.handed_seq < t.inbox_seq,
      t.cancel_seq is not null, t.kept_lost, t.seals::int, t.unattended,
      t.snapshot_seq, t.parent_id, t.root_id, t.depth::int, t.lease_until, claim.now
    from (select unnest(claimed) as task, unnest(claimed_inputs) as inputs) c,
      lateral (select (c.task).*) t,
      lateral noeta._log_part(t.task_id, coalesce(t.snapshot_seq, 0)) part;
  end if;
end
$$;

comment on function noeta.claim is
'Claims up to `max_tasks` tasks of a queue that are ready, due, or whose lease has lapsed, by priority and then age, and
returns all that is needed to run them. It passes over a task whose concurrency key is at its limit.
It never waits for a lock. For each task it raises the epoch, seals an interrupted attempt,
fires due timers, logs `InputTaken` and, if the wait is met, `TaskWoken`. A task that a seal parks is not returned.

| Column | Meaning |
|---|---|
| `epoch` | pass it to `append`, `take` and `renew`. Epochs grow, stay below 2^53, and are not consecutive |
| `snapshot`, `snapshot_seq` | the latest snapshot, and the last event folded into it |
| `events`, `seq` | the events after the snapshot, as `{"seq", "type", "data"}`, and the seq of the last of them |
| `inputs` | for a worker that does not fold the log: every item taken since the task last waited, each with its `seq` and `sender`, and `"wake": false` if it was sent so |
| `more` | the log or inbox did not fit in one part of about 4 MiB: call `take` until it is false |
| `cancelled` | the task has had a full cancel, and can only clean up and end |
| `kept_lost` | an earlier holder kept the claim, and what it kept is gone. Set until the task next waits |
| `seals` | attempts lost since the task last waited |
| `now` | the database''s clock, from which to work out deadlines |

`options` may have `protocol`, by default 1: the worker gets no task that an `append` has reserved for a higher one.

`kinds` is a filter, not an index: give a large backlog that these workers cannot run a queue of its own.';
