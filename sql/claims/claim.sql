create function noeta.claim(
  worker text, queue text default 'default', max_tasks int default 1, lease interval default '30 s',
  kinds text[] default null, options jsonb default '{}'
) returns table (
  task_id text, kind text, epoch bigint, seq bigint, inputs jsonb, snapshot jsonb, events jsonb, more boolean,
  cancelled boolean, kept_lost boolean, seals int, unattended boolean,
  snapshot_seq bigint, parent_id text, root_id text, depth int, lease_until timestamptz, now timestamptz, bytes bigint,
  tenant text, context jsonb
)
language plpgsql as $$
declare
  asked record := noeta._claim_options(options);
  seen record;
  adopted text[] := array[]::text[];
  picked text[];
  passed text[] := array[]::text[];
  round record;
  taken bigint := 0;
begin
  if (octet_length(worker) between 1 and 512 and octet_length(queue) between 1 and 512) is not true then
    perform noeta._id(null, 'worker', to_jsonb(worker)), noeta._id(null, 'queue', to_jsonb(queue));
  elsif (max_tasks >= 1) is not true then
    raise 'max_tasks must be 1 or more, not %', max_tasks using errcode = '22023';
  end if;
  max_tasks := least(max_tasks, 10000);
  lease := noeta._lease(lease);
  if noeta._scope() is not null or noeta._tick_at(queue) is not null then
    perform noeta._require_no_scope('claim');
    asked.durable := noeta._tick(queue) > 0 or asked.durable;
  end if;
  if kinds is null then
    kinds := noeta._kinds_in(queue);
  end if;

  if asked.code is not null then
    adopted := noeta._adopt(noeta._register(asked.code, queue, kinds, asked.speaks), max_tasks);
  end if;

  seen := noeta._look(queue, kinds, asked.speaks, noeta._now());
  if coalesce(seen.floor_at < clock_timestamp() - interval '100 ms', seen.is_slow) then
    perform noeta._move_floor(queue, kinds);
    seen := noeta._look(queue, kinds, asked.speaks, noeta._now());
  end if;
  -- All that is due becomes ready first, so that priorities count among those tasks too.
  if seen.due_at is not null then
    perform noeta._promote(queue, kinds, seen.due_at, 10000);
    seen := noeta._look(queue, kinds, asked.speaks, '-infinity', back_to => seen.due_at);
  end if;

  -- One round, unless some of the tasks that it locks are passed over. Then each round looks further than the last.
  while seen.lines is not null or seen.keyed_kinds is not null or adopted <> '{}' loop
    if adopted <> '{}' then
      picked := adopted;
    elsif seen.keyed_kinds is not null then
      picked := noeta._admit(
        queue, seen.lines, seen.keyed_kinds, asked.speaks, max_tasks + cardinality(passed), passed
      );
    else
      picked := noeta._pick(queue, 0, 0, seen.lines, asked.speaks, max_tasks + cardinality(passed), passed);
    end if;
    exit when picked = '{}';

    if passed = '{}' and adopted = '{}' then
      return query select * from noeta._claim_plain(picked, worker, lease);
      if found then
        if not asked.durable and seen.keyed_kinds is null then
          perform set_config('synchronous_commit', 'off', true);
        end if;
        return;
      end if;
    end if;

    round := noeta._claim_each(picked, max_tasks, worker, lease, asked.max_bytes, taken, asked.max_seals);
    now := noeta._now();
    return query
    select
      t.task_id, t.kind, t.epoch, coalesce(part.seq, t.seq), t.inputs,
      case when t.snapshot_seq is not null then (select s.state from noeta._snapshot s where s.task_id = t.task_id) end,
      part.events, coalesce(part.seq < t.seq, false) or t.handed_seq < t.inbox_seq,
      t.cancel_seq is not null, t.kept_lost, t.seals::int, t.unattended,
      t.snapshot_seq, t.parent_id, t.root_id, t.depth::int, t.lease_until, claim.now, c.bytes, t.tenant, t.context
    from (select unnest(round.claimed) as task, unnest(round.sizes) as bytes) c,
      lateral (select (c.task).*) t,
      lateral noeta._log_part(t.task_id, coalesce(t.snapshot_seq, t.log_from - 1)) part;

    max_tasks := max_tasks - cardinality(round.claimed);
    taken := round.taken;
    asked.max_seals := round.max_seals;
    passed := passed || round.passed;
    exit when (round.passed = '{}' and adopted = '{}') or max_tasks = 0 or cardinality(passed) >= 1000;
    passed := passed || adopted;
    adopted := '{}';
  end loop;
end
$$;

comment on function noeta.claim is
'Claims up to `max_tasks` tasks of a queue that are ready, due, or whose lease has lapsed, by priority and then age, and
returns all that is needed to run them. Tenants take turns, and it passes over a task whose concurrency key is at its limit.
It never waits for a lock. For each task it raises the epoch, seals an interrupted attempt,
fires due timers, logs `InputTaken` and, if the wait is met, `TaskWoken`. A task that a seal parks is not returned.

| Column | Meaning |
|---|---|
| `epoch` | pass it to `append`, `take` and `renew`. Epochs grow, stay below 2^53, and are not consecutive |
| `snapshot`, `snapshot_seq` | the latest snapshot, and the last event folded into it |
| `events`, `seq` | the events after the snapshot, or else from `TaskCreated` or the last `TaskRestarted` on, as `{"seq", "type", "data"}`, and the seq of the last of them. Events that were rewound are left out |
| `inputs` | for a worker that does not fold the log: every item taken since the task last waited, each with its `seq` and `sender`, and `"wake": false` if it was sent so |
| `more` | the log or inbox did not fit in one part of about 4 MiB: call `take` until it is false |
| `cancelled` | the task has had a full cancel, and can only clean up and end |
| `kept_lost` | an earlier holder kept the claim, and what it kept is gone. Set until the task next waits |
| `seals` | attempts lost since the task last waited or finished an activity |
| `now` | the database''s clock, from which to work out deadlines |
| `bytes` | about how much JSON the worker will read for this task |

A claim takes at most 10,000 tasks. Of those over 64 KiB it takes one, or as many as fit in 4 MiB. It looks behind about
1,000 tasks that it cannot take. It reads no task of a kind that is not in `kinds`. Give `kinds` if you
can: finding them is slow under an old snapshot.

| Option | Meaning |
|---|---|
| `protocol` | by default 1. The worker gets no task that an `append` has reserved for a higher one |
| `max_bytes` | it takes tasks of over 64 KiB only until they come to this much |
| `max_seals` | it takes no task with more `seals`, and none with two together with another that has any. Give 2 while you hold no sealed task, and otherwise 2 less the most that one has: then no task is stopped as a crash loop on another''s account |
| `code` | a name for the code that this worker runs, which no other code has. The worker then counts as alive for 15 seconds, and also gets each task that others have parked as `code_changed`, until it parks that with its `code` too |
| `durable` | `false` lets the transaction commit without waiting for the disk, if the claim fired no timer, sealed nothing and met no concurrency key or tenant. The worker must then do nothing that cannot be repeated until it has appended |';
