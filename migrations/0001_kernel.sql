-- Written by `make migration` from sql/, which is the place to read and to edit.

-- The noeta kernel. With schema noeta and its ledger in place, `psql -f sql/manifest.sql` loads it; `make migration`
-- turns it into what `noeta-pg install` applies.
--
-- A task is a row, a log and an inbox. Anyone may deliver an item to the inbox. Only the worker that holds the claim
-- appends to the log, and the task's state is the fold of that log. A worker claims a ready task, works, and hands it
-- back with a wait. From then on the task is a row and nothing else, until a delivery or the clock makes it ready.
--
--   start --> ready --claim--> running --append(end)--> ended
--              ^  ^             |   |
--              |  +-lease lapses+   | append(wait)
--              |                    v
--              +--deliver, due-- waiting
--
-- No wake is lost, because a delivery and a hand-back both lock the task's row: _receive tries a new item against the
-- wait, and _wait tries a new wait against the unread items. No write outlives its claim, because _fence checks the
-- epoch and lease under the same lock. No effect is silently repeated, because _seal parks a task that lost its
-- worker with one in flight.
--
-- How to read it. One function a file; names that begin with an underscore are private. A public function locks its
-- tasks, passes each row through steps of the form `task := noeta._step(task, ...)`, and gives them all to _save,
-- which writes the rows and their new events. So a batch and a single call run the same rules.
--
-- Lock order. Ancestors first, then by id: (depth, task_id). A call that waits takes all its locks, through _lock,
-- before it writes. claim, renew, sweep and append_many lock in any order, because they skip what is busy.

-- Storage

-- sql/tables.sql
-- The tables are private: read the views, and write through the functions.
--
-- There are no foreign keys or check constraints. Only the kernel writes here, always under the task's row lock, and
-- each constraint would be paid for on every wake. Ids compare as bytes ("C"), which is faster than any locale and
-- survives a change of collation library.

-- An event that has its number, and is not yet written.
create type noeta._entry as (seq bigint, type text, data jsonb);

-- An item that has been checked, on its way to an inbox.
create type noeta._delivery as (
  task_id text, item jsonb, dedupe_key text, wake boolean, missing_ok boolean, sender jsonb
);

-- One narrow row a task. Whatever can be large (input, wait, result) is in the log, so no update copies it.
create table noeta._task (
  task_id text collate "C" primary key,
  kind text collate "C" not null,
  queue text collate "C" not null,
  status text collate "C" not null,
  outcome text,
  stopped text,
  unattended boolean not null,
  labels jsonb not null,
  created_at timestamptz not null,
  ended_at timestamptz,
  -- When it became ready; while it waits, when it falls due.
  ready_at timestamptz,

  -- Scheduling. The lane is a hash of the concurrency key, and 0 for a task that has none.
  lane bigint not null default 0,
  priority smallint not null default 0,
  concurrency_limit int,
  concurrency_key text collate "C",

  -- The tree.
  root_id text collate "C" not null,
  parent_id text collate "C",
  group_id text collate "C",
  depth smallint not null,
  has_children boolean not null default false,

  -- The claim.
  holder text,
  epoch bigint not null default 0,
  lease_until timestamptz,
  kept boolean not null default false,
  kept_lost boolean not null default false,

  -- Recovery. A task is interrupted from the loss of a running claim until its seal.
  interrupted boolean not null default false,
  seals smallint not null default 0,
  in_flight jsonb,
  baseline_seq bigint,

  -- The log.
  seq bigint not null,
  snapshot_seq bigint,
  watched_until timestamptz,

  -- The inbox: inbox_read_seq <= handed_seq <= taken_seq <= inbox_seq.
  inbox_seq bigint not null default 0,      -- delivered
  taken_seq bigint not null default 0,      -- copied into the log
  handed_seq bigint not null default 0,     -- given to the latest holder as inputs
  inbox_read_seq bigint not null default 0, -- acted on: the holder waited or ended afterwards
  cancel_seq bigint,                        -- the first full Cancel
  interrupt_seq bigint,                     -- the last Cancel of either sort

  -- The wait, which is open from its Waiting event (wait_seq) to its TaskWoken.
  wait_seq bigint,
  wait_only boolean not null default false,
  idle boolean not null default false,
  deadline timestamptz,
  blockers text[],                          -- see _await_children
  met_seq bigint,                           -- the inbox seq at which it was met
  woken boolean not null default false,     -- something unread wakes the task
  timer_at timestamptz,                     -- the earliest named timer
  has_requests boolean not null default false,

  -- Always null in the table. In a variable, it gathers the events that _save will write.
  new_events noeta._entry[]
) with (fillfactor = 85);

-- A task is in at most one of these two, and one that waits without a due time is in neither.
create index _task_ready on noeta._task (queue, lane, priority desc, ready_at) where status = 'ready';
create index _task_due on noeta._task (queue, coalesce(lease_until, ready_at))
where status <> 'ready' and coalesce(lease_until, ready_at) is not null;

create index _task_holding on noeta._task (lane) where lane <> 0 and holder is not null;
create index _task_ended on noeta._task (ended_at) where parent_id is null and ended_at is not null;
create index _task_stopped on noeta._task (task_id) where stopped is not null;
create index _task_children on noeta._task (parent_id, group_id) where parent_id is not null;

-- A task, with the items that its holder has just been handed.
create type noeta._taken as (task noeta._task, inputs jsonb);

-- "bytes" is the size as text, so that a log or inbox can be cut into parts without reading it.
create table noeta._event (
  seq bigint not null,
  epoch bigint not null,
  at timestamptz not null,
  bytes int not null,
  task_id text collate "C" not null,
  type text not null,
  data jsonb not null,
  primary key (task_id, seq)
);

-- Lists tasks by age, and counts them by the minute. On the task's row, such an index would be paid for at each wake.
create index _event_milestones on noeta._event (type, at) where type in ('TaskCreated', 'TaskEnded');

create table noeta._inbox (
  seq bigint not null,
  at timestamptz not null,
  bytes int not null,
  wake boolean not null,
  task_id text collate "C" not null,
  dedupe_key text collate "C",
  sender jsonb not null,
  item jsonb not null,
  primary key (task_id, seq)
);

-- "POSIX" is "C" by another name. A lookup that asks for it cannot use the primary key, which a plan made for a small
-- table would otherwise do, and then read all of a long inbox for each key.
create unique index _inbox_dedupe on noeta._inbox (task_id collate "POSIX", dedupe_key) where dedupe_key is not null;

create table noeta._snapshot (
  task_id text collate "C" primary key,
  state jsonb not null
);

-- A closed request stays until its task ends, so that its id is not used again.
create table noeta._request (
  task_id text collate "C" not null,
  request_id text collate "C" not null,
  kind text not null,
  detail jsonb,
  opened_at timestamptz not null,
  until timestamptz,
  -- The inbox seq of the item that closed it, or 0 if the holder withdrew it.
  closed_seq bigint,
  primary key (task_id, request_id)
);

create index _request_open on noeta._request (task_id) where closed_seq is null;

create table noeta._timer (
  task_id text collate "C" not null,
  name text collate "C" not null,
  fire_at timestamptz not null,
  text text,
  set_seq bigint not null,
  primary key (task_id, name)
);

-- Where renew puts a lease while someone else has the task's row locked.
create table noeta._renewal (
  task_id text collate "C" primary key,
  epoch bigint not null,
  lease_until timestamptz not null
);

-- A claim writes one of these while it counts a lane's tasks. Lanes share 256, so no key needs a row of its own.
create table noeta._stripe (stripe int primary key) with (fillfactor = 10);

-- Live text, a piece a row. It counts only while its activity is in flight, and is deleted soon after.
create table noeta._chunk (
  epoch bigint not null,
  n bigint not null,
  task_id text collate "C" not null,
  activity text collate "C" not null,
  text text not null,
  primary key (task_id, epoch, activity, n)
);

-- Ground: the clock, locking, saving, and checking JSON

-- sql/core/_now.sql
-- The one clock behind every lease and timer. Read it after taking a lock, never before.
-- Tests replace this function, in their own database, to skip ahead.
create function noeta._now() returns timestamptz
language sql volatile as $$
  select pg_catalog.clock_timestamp()
$$;

-- sql/core/_sender.sql
-- Who is calling: the role and, for what a task sends, that task.
create function noeta._sender(task_id text default null) returns jsonb
language sql stable as $$
  select jsonb_strip_nulls(jsonb_build_object(
    'role', coalesce(nullif(current_setting('role'), 'none'), session_user),
    'task_id', _sender.task_id
  ))
$$;

-- sql/core/_lock_rows.sql
-- Locks tasks in the lock order. An impatient caller never waits, and gets false if a row was busy.
create function noeta._lock_rows(task_ids text[], patient boolean) returns boolean
language plpgsql as $$
declare
  locked bigint;
begin
  if patient then
    perform from noeta._task t where t.task_id = any(task_ids) order by t.depth, t.task_id for no key update;
    return true;
  end if;

  perform from noeta._task t where t.task_id = any(task_ids) for no key update skip locked;
  get diagnostics locked = row_count;
  return locked = cardinality(task_ids)
    or locked = (select count(*) from noeta._task t where t.task_id = any(task_ids));
end
$$;

-- sql/core/_lock.sql
-- Locks the tasks, and the tasks in "trees" with all their live descendants, in the lock order.
-- It goes down a level at a time, since a task's children are only known for certain once it is locked.
create function noeta._lock(task_ids text[], trees text[], patient boolean) returns boolean
language plpgsql as $$
declare
  pending text[] := task_ids || trees;
  level text[];
  children text[];
begin
  if coalesce(cardinality(trees), 0) = 0 then
    return noeta._lock_rows(task_ids, patient);
  end if;

  loop
    select array_agg(p.task_id) filter (where p.depth = p.top), array_agg(p.task_id) filter (where p.depth > p.top)
    into level, pending
    from (select t.task_id, t.depth, min(t.depth) over () as top from noeta._task t where t.task_id = any(pending)) p;
    exit when level is null;

    if not noeta._lock_rows(level, patient) then
      return false;
    end if;

    children := array(
      select t.task_id from noeta._task t
      where t.parent_id = any(array(select unnest(level) intersect select unnest(trees))) and t.outcome is null
    );
    trees := trees || children;
    pending := pending || children;
  end loop;
  return true;
end
$$;

-- sql/core/_locked.sql
-- Locks tasks and returns them, in the order given, with a null for each that is missing or, for an impatient caller,
-- busy. A patient caller with more than one has been through _lock.
create function noeta._locked(task_ids text[], patient boolean) returns noeta._task[]
language plpgsql as $$
declare
  task noeta._task;
begin
  if not patient then
    return array(
      select (select t from noeta._task t where t.task_id = id for no key update skip locked) from unnest(task_ids) id
    );
  elsif cardinality(task_ids) > 1 then
    return array(select (select t from noeta._task t where t.task_id = id for no key update) from unnest(task_ids) id);
  end if;
  select t.* into task from noeta._task t where t.task_id = task_ids[1] for no key update;
  return array[task];
end
$$;

-- sql/core/_save.sql
-- Writes locked tasks and their new events, in one statement each, and tells those who watch them.
create function noeta._save(tasks noeta._task[]) returns void
language plpgsql as $$
declare
  now timestamptz := noeta._now();
  task noeta._task;
  logged boolean := false;
begin
  -- Every row exists. As an upsert, this leaves the planner no join to get wrong while the table is still small.
  insert into noeta._task select * from unnest(tasks)
  on conflict (task_id) do update set
    status = excluded.status, outcome = excluded.outcome, stopped = excluded.stopped, ready_at = excluded.ready_at,
    has_children = excluded.has_children, holder = excluded.holder, epoch = excluded.epoch,
    lease_until = excluded.lease_until, kept = excluded.kept, kept_lost = excluded.kept_lost,
    interrupted = excluded.interrupted, seals = excluded.seals, in_flight = excluded.in_flight,
    baseline_seq = excluded.baseline_seq, seq = excluded.seq, snapshot_seq = excluded.snapshot_seq,
    inbox_seq = excluded.inbox_seq, taken_seq = excluded.taken_seq, handed_seq = excluded.handed_seq,
    inbox_read_seq = excluded.inbox_read_seq, cancel_seq = excluded.cancel_seq, interrupt_seq = excluded.interrupt_seq,
    wait_seq = excluded.wait_seq, wait_only = excluded.wait_only, idle = excluded.idle, deadline = excluded.deadline,
    blockers = excluded.blockers, met_seq = excluded.met_seq, woken = excluded.woken, timer_at = excluded.timer_at,
    has_requests = excluded.has_requests, labels = excluded.labels, ended_at = excluded.ended_at;

  foreach task in array tasks loop
    continue when task.new_events is null;
    logged := true;
    if task.watched_until > now then
      perform noeta._notify(noeta._task_channel(task.task_id), task.task_id);
    end if;
  end loop;

  if logged then
    insert into noeta._event (task_id, seq, type, data, epoch, at, bytes)
    select t.task_id, e.seq, e.type, e.data, t.epoch, now, octet_length(e.data::text)
    from unnest(tasks) t, unnest(t.new_events) e;
  end if;
end
$$;

-- sql/checks/_object.sql
-- Returns the value if it is a JSON object with no key outside "keys".
create function noeta._object(task_id text, what text, value jsonb, keys text[]) returns jsonb
language plpgsql immutable as $$
begin
  if jsonb_typeof(value) is distinct from 'object' then
    raise 'task %: % must be a JSON object, not %', task_id, what, coalesce(jsonb_typeof(value), 'null')
      using errcode = '22023';
  elsif value - keys <> '{}' then
    raise 'task %: unknown key "%" in %',
      task_id, (select left(min(k), 100) from jsonb_object_keys(value - keys) k), what
      using errcode = '22023', hint = format('The keys are: %s.', array_to_string(keys, ', '));
  end if;
  return value;
end
$$;

-- sql/checks/_field.sql
-- Returns one field of an object if it has the JSON type asked for. Absent and null are the same: SQL null.
create function noeta._field(task_id text, object jsonb, key text, type text, required boolean default false)
returns jsonb
language plpgsql immutable as $$
declare
  value jsonb := nullif(object -> key, 'null');
begin
  if jsonb_typeof(value) <> type then
    raise 'task %: "%" must be a JSON %, not %', task_id, key, type, jsonb_typeof(value) using errcode = '22023';
  elsif value is null and required then
    raise 'task %: "%" is missing', task_id, key using errcode = '22023';
  end if;
  return value;
end
$$;

-- sql/checks/_id.sql
-- Returns the text of a JSON value that is fit to be an id, a name or a key.
create function noeta._id(task_id text, what text, value jsonb, required boolean default true) returns text
language plpgsql immutable as $$
declare
  id text := value #>> '{}';
begin
  if id is null and not required then
    return null;
  elsif id is null or id = '' or jsonb_typeof(value) <> 'string' then
    raise 'task %: % must be a non-empty string', coalesce(task_id, '(none)'), what using errcode = '22023';
  elsif octet_length(id) > 512 then
    raise 'task %: % is % bytes, over the limit of 512',
      coalesce(task_id, left(id, 40) || '...'), what, octet_length(id) using errcode = '54000';
  end if;
  return id;
end
$$;

-- sql/checks/_count.sql
-- Returns a JSON value that is a whole number, fit to be a seq or an epoch.
create function noeta._count(task_id text, what text, value jsonb) returns bigint
language plpgsql immutable as $$
declare
  number numeric := case jsonb_typeof(value) when 'number' then value::numeric end;
begin
  if (scale(number) = 0 and number >= 0 and number < 1e18) is not true then
    raise 'task %: % must be a whole number, 0 or more', task_id, what using errcode = '22023';
  end if;
  return number::bigint;
end
$$;

-- sql/checks/_readable.sql
-- Keeps a time within the years 1 to 9999 in every time zone. A client could read no list that had one outside them.
create function noeta._readable(at timestamptz) returns timestamptz
language sql immutable as $$
  select case
    when at < '0001-01-02 00:00Z' then '0001-01-02 00:00Z'
    when at > '9999-12-31 00:00Z' then '9999-12-31 00:00Z'
    else at
  end
$$;

-- sql/checks/_time.sql
-- Returns the time in a JSON value, or null. It must have an offset: no session's time zone may change its meaning.
create function noeta._time(task_id text, what text, value jsonb) returns timestamptz
language plpgsql stable as $$
declare
  written text := value #>> '{}';
begin
  if written !~* '^\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d{1,9})?)? ?(Z|[+-]\d\d(:?\d\d){0,2})$' then
    raise invalid_datetime_format;
  elsif written::timestamptz < '0001-01-01 00:00Z' then
    -- Written back in UTC, it would be a year BC, which no worker reads.
    raise datetime_field_overflow;
  end if;
  return noeta._readable(written::timestamptz);
exception when data_exception then
  raise 'task %: % must be an ISO 8601 time with an offset, such as 2030-01-31T09:00:00Z, not %',
    task_id, what, left(value::text, 100) using errcode = '22023';
end
$$;

-- sql/checks/_payload.sql
-- Returns a JSON value that is within the limits. What passes here can be wrapped, sent and parsed again by any
-- worker, which is why no task can make a claim fail.
create function noeta._payload(task_id text, what text, value jsonb) returns jsonb
language plpgsql immutable as $$
declare
  bytes int := octet_length(value::text);
begin
  -- Anything shorter has no room to break a limit.
  if bytes > 512 then
    if bytes > 8 * 1024 * 1024 then
      raise 'task %: % is % bytes, over the limit of 8 MiB', task_id, what, bytes using errcode = '54000';
    elsif value @? 'strict $.**{257}' then
      raise 'task %: % is nested more than 256 levels deep', task_id, what using errcode = '54000';
    elsif value @? 'strict $.** ? (@ >= 1e1000 || @ <= -1e1000)' then
      raise 'task %: % has a number of more than 1000 digits', task_id, what using errcode = '54000';
    end if;
  end if;
  return value;
end
$$;

-- sql/checks/_batch.sql
-- Returns a batch, which must be a JSON array, as a copy in memory: one that came straight from a table would be
-- decompressed again for each element.
create function noeta._batch(what text, value jsonb) returns jsonb
language plpgsql immutable as $$
begin
  if jsonb_typeof(value) is distinct from 'array' then
    raise '% must be a JSON array, not %', what, coalesce(jsonb_typeof(value), 'null') using errcode = '22023';
  end if;
  return value #> '{}';
end
$$;

-- sql/checks/_lease.sql
-- Returns a lease of a usable length, as seconds alone: in an interval, years one way can hide days the other.
create function noeta._lease(lease interval) returns interval
language plpgsql stable as $$
declare
  seconds float8 := date_part('epoch', lease);
begin
  if (seconds > 0 and seconds <= date_part('epoch', interval '100 years')) is not true then
    raise 'a lease must be longer than zero and at most 100 years, not %', lease using errcode = '22023';
  end if;
  return make_interval(secs => seconds);
end
$$;

-- sql/checks/_labels.sql
-- Returns labels that are small enough to live on the task's row.
create function noeta._labels(task_id text, labels jsonb) returns jsonb
language plpgsql immutable as $$
begin
  if octet_length(labels::text) > 8192 then
    raise 'task %: labels are over the limit of 8 KiB', task_id using errcode = '54000';
  end if;
  return noeta._payload(task_id, 'the labels', labels);
end
$$;

-- Starting and ending tasks

-- sql/tasks/start.sql
create function noeta.start(
  kind text, input jsonb default null, task_id text default null, queue text default 'default',
  options jsonb default '{}'
) returns text
language plpgsql as $$
begin
  return noeta._create(
    noeta._object(
      coalesce(task_id, '(new)'), 'options', coalesce(nullif(options, 'null'), '{}'),
      '{start_at,unattended,labels,priority,concurrency}'
    ) || jsonb_build_object('kind', kind, 'input', input, 'task_id', task_id, 'queue', queue),
    null
  );
end
$$;

comment on function noeta.start is
'Creates a task, in the caller''s transaction, and returns its id, which is made up if `task_id` is null. If a task has
that id already, nothing changes (another `kind` is an error), so `start` and then `say` means "send, starting it if
need be".

| Option | Meaning |
|---|---|
| `start_at` | the task is `waiting` until this time; only a full cancel ends that early |
| `unattended` | nobody will answer it or its descendants: they cannot open a request, and fail rather than stop |
| `labels` | a JSON object of up to 8 KiB to find it by, shown in `noeta.tasks` |
| `priority` | from -32767 to 32767, by default 0. Ready tasks are claimed highest first, then oldest. Children inherit it |
| `concurrency` | `{"key", "limit"}`: it is claimed only while fewer than `limit` tasks with this key are, in all queues. Children do not inherit it |';

-- sql/tasks/start_many.sql
create function noeta.start_many(tasks jsonb) returns setof text
language plpgsql as $$
declare
  task jsonb;
  id text;
begin
  tasks := noeta._batch('tasks', tasks);
  for i in 0 .. jsonb_array_length(tasks) - 1 loop
    id := noeta._id(null, 'task_id', tasks -> i -> 'task_id', false);
    task := noeta._object(coalesce(id, '(new)'), 'a task', tasks -> i, '{kind,input,task_id,queue,options}');
    return next noeta.start(
      noeta._id(id, 'kind', task -> 'kind'), task -> 'input', id,
      noeta._id(id, 'queue', task -> 'queue', false), task -> 'options'
    );
  end loop;
end
$$;

comment on function noeta.start_many is
'Starts many tasks, all or none: a JSON array of `{"kind", "input", "task_id", "queue", "options"}`, each as for
`start`. Returns their ids, in order.';

-- sql/tasks/_new_id.sql
-- A version 7 UUID. It begins with the time, so new tasks land next to each other in every index.
create function noeta._new_id() returns text
language sql volatile as $$
  select (
    lpad(to_hex((date_part('epoch', clock_timestamp()) * 1000)::bigint), 12, '0')
    || '7' || right(replace(gen_random_uuid()::text, '-', ''), 19)
  )::uuid::text
$$;

-- sql/tasks/_create.sql
-- Creates a task, as a child if "parent" is not null, and returns its id. One that exists is left as it is.
create function noeta._create(spec jsonb, parent noeta._task) returns text
language plpgsql as $$
declare
  now timestamptz := noeta._now();
  task noeta._task;
  existing noeta._task;
  id text := coalesce(noeta._id(parent.task_id, 'task_id', spec -> 'task_id', false), noeta._new_id());
  -- Errors name the task whose call this is.
  named text := coalesce(parent.task_id, spec ->> 'task_id', '(new)');
  created jsonb;
begin
  task.kind := noeta._id(named, 'kind', spec -> 'kind');
  task.queue := coalesce(noeta._id(named, 'queue', spec -> 'queue', false), parent.queue, 'default');
  task.group_id := noeta._id(named, 'group', spec -> 'group', false);
  task.unattended := (noeta._field(named, spec, 'unattended', 'boolean')::boolean or parent.unattended) is true;
  task.labels := coalesce(noeta._field(named, spec, 'labels', 'object'), '{}');
  task.priority := coalesce(parent.priority, 0);
  if spec ?| '{priority,concurrency}' then
    task := noeta._schedule(task, named, spec);
  end if;
  task.ready_at := now;
  if spec ? 'start_at' then
    task.ready_at := greatest(now, noeta._time(named, 'start_at', spec -> 'start_at'));
  end if;
  task.status := case when task.ready_at > now then 'waiting' else 'ready' end;

  if task.labels <> '{}' then
    task.labels := noeta._labels(named, task.labels);
  end if;
  created := noeta._payload(named, 'the input', jsonb_build_object(
    'kind', task.kind, 'input', spec -> 'input', 'queue', task.queue
  ) || (spec - '{task_id,kind,input,queue}'::text[]));
  if parent.task_id is not null then
    created := created || jsonb_build_object('parent_id', parent.task_id);
  end if;

  -- Until start_at the task waits for nothing else: wait_only, with no wait for an item to meet.
  with inserted as (
    insert into noeta._task as t (
      task_id, kind, queue, status, unattended, labels, created_at, ready_at, wait_only, seq,
      root_id, parent_id, group_id, depth,
      priority, lane, concurrency_key, concurrency_limit
    ) values (
      id, task.kind, task.queue, task.status, task.unattended, task.labels, now, task.ready_at, task.ready_at > now, 1,
      coalesce(parent.root_id, id), parent.task_id, task.group_id, coalesce(parent.depth + 1, 0),
      task.priority, coalesce(task.lane, 0), task.concurrency_key, task.concurrency_limit
    )
    on conflict do nothing
    returning t.task_id
  ),
  -- Not the main statement, whose table would be locked first. A migration counts on _task coming before _event.
  logged as (
    insert into noeta._event (task_id, seq, type, data, epoch, at, bytes)
    select inserted.task_id, 1, 'TaskCreated', created, 0, now, octet_length(created::text) from inserted
  )
  select inserted.task_id into task.task_id from inserted;

  if found then
    perform noeta._announce(task);
    return id;
  end if;

  select t.* into existing from noeta._task t where t.task_id = id;
  if existing.kind <> task.kind then
    raise 'task %: it exists with kind %, not %', id, existing.kind, task.kind using errcode = '22023';
  elsif parent.task_id is not null and existing.parent_id is distinct from parent.task_id then
    raise 'task %: cannot create child %: another task has that id', parent.task_id, id using errcode = '22023';
  end if;
  return id;
end
$$;

-- sql/tasks/_end.sql
-- Logs TaskEnded and drops what the task was waiting for. After saving it, the caller must call _report_ends.
create function noeta._end(task noeta._task, ending jsonb) returns noeta._task
language plpgsql as $$
begin
  ending := noeta._object(task.task_id, 'end', ending, '{outcome,result,error,usage,if_drained}');
  if coalesce(ending ->> 'outcome', '') not in ('completed', 'failed', 'cancelled') then
    raise 'task %: outcome must be completed, failed or cancelled', task.task_id using errcode = '22023';
  end if;

  -- An item that an earlier holder took counts as unread until this one has been handed it.
  if ending ? 'if_drained' then
    if noeta._field(task.task_id, ending, 'if_drained', 'boolean') = 'true' and exists (
      select from noeta._inbox i where i.task_id = task.task_id and i.seq > task.handed_seq and i.wake
    ) then
      raise 'task %: it has unread input', task.task_id using errcode = 'NT005', hint = 'Call noeta.take first.';
    end if;
  end if;

  if task.timer_at is not null then
    delete from noeta._timer t where t.task_id = task.task_id;
  end if;
  if task.snapshot_seq is not null then
    delete from noeta._snapshot s where s.task_id = task.task_id;
    task.snapshot_seq := null;
  end if;
  if task.has_requests then
    perform noeta._close_requests(task);
    delete from noeta._request r where r.task_id = task.task_id;
  end if;

  ending := case ending ->> 'outcome' when 'completed' then '{"result": null}' else '{"error": null}' end::jsonb
    || '{"usage": null}' || (ending - 'if_drained');
  task := noeta._log(noeta._close_wait(task), 'TaskEnded', noeta._payload(task.task_id, 'the result or error', ending));
  task.status := 'ended';
  task.ended_at := noeta._now();
  task.outcome := ending ->> 'outcome';
  task.stopped := null;
  task.holder := null;
  task.lease_until := null;
  task.ready_at := null;
  task.timer_at := null;
  task.in_flight := null;
  return task;
end
$$;

-- The inbox: how anyone reaches a task

-- sql/inbox/say.sql
create function noeta.say(
  task_id text, message text, timing text default 'next_turn',
  dedupe_key text default null, wake boolean default true, missing_ok boolean default false
) returns bigint
language plpgsql as $$
begin
  return noeta._send(
    task_id, jsonb_build_object('type', 'Say', 'message', message, 'when', timing), dedupe_key, wake, missing_ok
  );
end
$$;

comment on function noeta.say is
'Sends a task a message, and returns its inbox seq. With `timing => ''now''` an agent reads it at its next step; with
`next_turn`, after the turn that it is in. The other arguments are those of `deliver`.';

-- sql/inbox/signal.sql
create function noeta.signal(
  task_id text, name text, data jsonb default null,
  dedupe_key text default null, wake boolean default true, missing_ok boolean default false
) returns bigint
language plpgsql as $$
begin
  return noeta._send(
    task_id, jsonb_build_object('type', 'External', 'name', name, 'data', data), dedupe_key, wake, missing_ok
  );
end
$$;

comment on function noeta.signal is
'Sends a task a named signal, and returns its inbox seq. The other arguments are those of `deliver`.';

-- sql/inbox/answer.sql
create function noeta.answer(
  task_id text, request_id text, decision text default null, always boolean default false, data jsonb default null,
  on_behalf_of text default null
) returns bigint
language plpgsql as $$
begin
  return noeta._send(
    task_id,
    jsonb_build_object(
      'type', 'Answer', 'request_id', request_id, 'decision', decision, 'always', always, 'data', data,
      'on_behalf_of', on_behalf_of
    ),
    null, true, false
  );
end
$$;

comment on function noeta.answer is
'Answers an open request, and returns the answer''s inbox seq. The first answer wins: a later one changes nothing, and
returns the first one''s seq.

- An approval takes `decision`, `allow` or `deny`, and optionally `always`, and a reason as `data`.
- A question takes `data`: `{"answers": {"<id>": {"selected": ["<label>"], "other": "<text>"}}}`, with every question
  answered. A plain JSON string answers a single question, and selects the option that has that label, if one does.
  The item''s `answers` field holds the full form either way.

The item records the database role as its `sender`. An application that answers for its users names them in
`on_behalf_of`, which is recorded as given.

A request that is unknown, withdrawn or past its deadline raises `NT006`, and an answer that does not fit raises
`22023`. Neither uses up the request.';

-- sql/inbox/cancel.sql
create function noeta.cancel(
  task_id text, reason text default null, turn_only boolean default false, dedupe_key text default null
) returns bigint
language plpgsql as $$
declare
  seq bigint := noeta._send(
    task_id, jsonb_build_object('type', 'Cancel', 'reason', reason, 'turn_only', turn_only), dedupe_key, true, true
  );
begin
  if seq is null and not exists (select from noeta._task t where t.task_id = cancel.task_id) then
    raise 'task %: no such task', left(task_id, 512) using errcode = 'NT001';
  end if;
  return seq;
end
$$;

comment on function noeta.cancel is
'Cancels a task and all its live descendants, closes their requests, and returns the inbox seq, or null if the task has
ended. From the commit on, none of them can create a child, and no approval starts an effect; each cleans up and ends.
With `turn_only`, it only asks this one task to stop what it is doing now. `dedupe_key` is as for `deliver`.';

-- sql/inbox/resume.sql
create function noeta.resume(
  task_id text, action text default 'retry', data jsonb default null, dedupe_key text default null
) returns bigint
language plpgsql as $$
begin
  return noeta._send(
    task_id,
    jsonb_build_object(
      'type', 'Say',
      'message', case action when 'result' then 'Go on with the result supplied.' else 'Try again.' end,
      'resume', jsonb_build_object('action', action, 'data', data)
    ),
    dedupe_key, true, false
  );
end
$$;

comment on function noeta.resume is
'Wakes a stopped task with an operator''s choice, and returns the inbox seq: `retry` runs the interrupted activity
again, and `result` takes `data` as its result. The item is a `Say` with `"resume": {"action", "data"}`. A task that is
not stopped raises `22023`, so two operators cannot both order a retry. `dedupe_key` is as for `deliver`.';

-- sql/inbox/deliver.sql
create function noeta.deliver(
  task_id text, item jsonb, dedupe_key text default null, wake boolean default true, missing_ok boolean default false
) returns bigint
language plpgsql as $$
begin
  return noeta._send(task_id, item, dedupe_key, wake, missing_ok);
end
$$;

comment on function noeta.deliver is
'Puts an item into a task''s inbox, in the caller''s transaction, and returns its inbox seq. `say`, `signal`, `answer`,
`cancel` and `resume` are this function with the item built for you, and the same checks apply either way.

| Item `type` | Fields | From |
|---|---|---|
| `Say` | `message`, `when`, `resume` | anyone |
| `External` | `name`, `data` | anyone |
| `Answer` | `request_id`, `decision`, `always`, `data`; the kernel adds `answers` for a question | a person |
| `Cancel` | `reason`, `turn_only` | a person, a parent |
| `ChildEnded` | `child_id`, `group`, `status`, `result` or `error`, `usage` | the kernel only |
| `TimerFired` | `name` (null for a deadline), `text`, `fire_at` | the kernel only |

- A repeated `dedupe_key` changes nothing and returns the first seq, even after the task has ended. Keys that begin
  with `answer:`, `child:` or `timer:` are the kernel''s.
- With `wake => false` the item stays unread until something else wakes the task. An `Answer` or `Cancel` always wakes.
- An unknown task raises `NT001` and an ended one `NT002`; with `missing_ok` the result is null instead.
- The task''s row stays locked until the transaction ends, so keep that short. To send many items in one
  transaction, use `deliver_many`: Postgres slows down with each update of the same row before a commit.';

-- sql/inbox/deliver_many.sql
create function noeta.deliver_many(deliveries jsonb) returns table (task_id text, seq bigint, repeated boolean)
language plpgsql as $$
declare
  checked noeta._delivery[] := noeta._check_deliveries(deliveries, null);
  seqs bigint[];
begin
  perform noeta._lock(array_agg(d.task_id), array_agg(d.task_id) filter (where noeta._is_full_cancel(d.item)), true)
  from unnest(checked) d;
  seqs := noeta._deliver(checked);

  return query
  select d.task_id, abs(seqs[d.ordinality]), coalesce(seqs[d.ordinality] < 0, false)
  from unnest(checked) with ordinality d;
end
$$;

comment on function noeta.deliver_many is
'Makes many deliveries, all or none: a JSON array of `{"task_id", "item", "dedupe_key", "wake", "missing_ok"}`, each as
for `deliver`. Returns a row for each, in order; `repeated` says that its key had been used. It locks the tasks in the
kernel''s own order, so two batches cannot deadlock.';

-- sql/inbox/_send.sql
-- One delivery from an application: checks it, and returns the inbox seq.
create function noeta._send(task_id text, item jsonb, dedupe_key text, wake boolean, missing_ok boolean) returns bigint
language plpgsql as $$
declare
  delivery noeta._delivery := noeta._check_delivery(task_id, item, dedupe_key, wake, missing_ok, noeta._sender());
begin
  if noeta._is_full_cancel(delivery.item) then
    perform noeta._lock('{}', array[task_id], patient => true);
  end if;
  return abs((noeta._deliver(array[delivery]))[1]);
end
$$;

-- sql/inbox/_check_item.sql
-- Checks an item from outside the kernel, and returns it with all its fields.
create function noeta._check_item(task_id text, item jsonb) returns jsonb
language plpgsql immutable as $$
begin
  case item ->> 'type'
  when 'External' then
    item := '{"data": null}' || noeta._object(task_id, 'an External', item, '{type,name,data}')
      || jsonb_build_object('name', noeta._id(task_id, 'a signal''s name', item -> 'name'));

  when 'Say' then
    item := noeta._object(task_id, 'a Say', item, '{type,message,when,resume}') || jsonb_build_object(
      'message', noeta._field(task_id, item, 'message', 'string', true),
      'when', coalesce(item ->> 'when', 'next_turn')
    );
    if item ->> 'when' not in ('next_turn', 'now') then
      raise 'task %: timing must be next_turn or now, not "%"', task_id, left(item ->> 'when', 100)
        using errcode = '22023';
    elsif item -> 'resume' = 'null' then
      item := item - 'resume';
    elsif item ? 'resume' then
      if coalesce(noeta._object(task_id, 'resume', item -> 'resume', '{action,data}') ->> 'action', '')
        not in ('retry', 'result') then
        raise 'task %: action must be retry or result', task_id using errcode = '22023';
      end if;
    end if;

  when 'Answer' then
    item := '{"decision": null, "data": null}'
      || noeta._object(task_id, 'an Answer', item, '{type,request_id,decision,always,data,on_behalf_of}')
      || jsonb_build_object(
        'request_id', noeta._id(task_id, 'request_id', item -> 'request_id'),
        'always', coalesce(noeta._field(task_id, item, 'always', 'boolean'), 'false')
      );
    if noeta._id(task_id, 'on_behalf_of', item -> 'on_behalf_of', false) is null then
      item := item - 'on_behalf_of';
    end if;
    if item ->> 'decision' not in ('allow', 'deny') then
      raise 'task %: decision must be allow or deny, not "%"', task_id, left(item ->> 'decision', 100)
        using errcode = '22023';
    end if;

  when 'Cancel' then
    item := noeta._object(task_id, 'a Cancel', item, '{type,reason,turn_only}') || jsonb_build_object(
      'reason', noeta._field(task_id, item, 'reason', 'string'),
      'turn_only', coalesce(noeta._field(task_id, item, 'turn_only', 'boolean'), 'false')
    );

  when 'ChildEnded', 'TimerFired' then
    raise 'task %: only the kernel delivers %', task_id, item ->> 'type' using errcode = '22023';

  else
    raise 'task %: an item must be a JSON object whose type is Say, Answer, Cancel or External', task_id
      using errcode = '22023';
  end case;

  return noeta._payload(task_id, 'the item', item);
end
$$;

-- sql/inbox/_check_delivery.sql
-- Checks a delivery from outside the kernel.
create function noeta._check_delivery(
  task_id text, item jsonb, dedupe_key text, wake boolean, missing_ok boolean, sender jsonb
) returns noeta._delivery
language plpgsql stable as $$
declare
  answer_key text;
begin
  item := noeta._check_item(task_id, item);
  if item ->> 'type' = 'Answer' then
    answer_key := 'answer:' || (item ->> 'request_id');
  end if;

  if dedupe_key is distinct from answer_key and dedupe_key is not null then
    if noeta._id(task_id, 'dedupe_key', to_jsonb(dedupe_key)) ~ '^(answer|child|timer):' then
      raise 'task %: keys that begin with answer:, child: or timer: are the kernel''s', task_id using errcode = '22023';
    end if;
  end if;

  if item ->> 'type' = 'Answer' or item ? 'resume' then
    perform noeta._check_approver(task_id, sender);
  end if;

  -- These settle something for good. A task that slept through one would wait for ever.
  if not wake and (item ->> 'type' in ('Answer', 'Cancel') or item ? 'resume') then
    raise 'task %: this % must wake the task', task_id, item ->> 'type' using errcode = '22023';
  end if;

  return (
    task_id, item, coalesce(answer_key, dedupe_key), coalesce(wake, true), coalesce(missing_ok, false), sender
  )::noeta._delivery;
end
$$;

-- sql/inbox/_check_deliveries.sql
-- Checks a JSON array of deliveries. Those that a task sends never fail for a missing or ended receiver.
create function noeta._check_deliveries(deliveries jsonb, from_task text) returns noeta._delivery[]
language plpgsql stable as $$
declare
  sender jsonb := noeta._sender(from_task);
  checked noeta._delivery[] := array[]::noeta._delivery[];
  delivery jsonb;
  id text;
begin
  deliveries := noeta._batch('deliveries', deliveries);
  for i in 0 .. jsonb_array_length(deliveries) - 1 loop
    id := noeta._id(from_task, 'a delivery''s task_id', deliveries -> i -> 'task_id');
    delivery := noeta._object(id, 'a delivery', deliveries -> i, '{task_id,item,dedupe_key,wake,missing_ok}');
    checked := array_append(checked, noeta._check_delivery(
      id,
      delivery -> 'item',
      noeta._field(id, delivery, 'dedupe_key', 'string') #>> '{}',
      noeta._field(id, delivery, 'wake', 'boolean')::boolean,
      noeta._field(id, delivery, 'missing_ok', 'boolean')::boolean or from_task is not null,
      sender
    ));
  end loop;
  return checked;
end
$$;

-- sql/inbox/_is_full_cancel.sql
create function noeta._is_full_cancel(item jsonb) returns boolean
language sql immutable as $$
  select item @> '{"type": "Cancel", "turn_only": false}'
$$;

-- sql/inbox/_first_seq.sql
-- The seq of the item that was delivered with this key, if one was.
create function noeta._first_seq(task_id text, dedupe_key text) returns bigint
language plpgsql stable as $$
declare
  seq bigint;
begin
  select i.seq into seq from noeta._inbox i
  where i.task_id collate "POSIX" = _first_seq.task_id and i.dedupe_key = _first_seq.dedupe_key;
  return seq;
end
$$;

-- sql/inbox/_deliver.sql
-- Makes checked deliveries, and returns each one's inbox seq, in order: negated for a repeated key, and null if
-- nobody received it. Each task's row is written once. A caller that reaches more than one task has locked them.
create function noeta._deliver(deliveries noeta._delivery[]) returns bigint[]
language plpgsql as $$
declare
  seqs bigint[] := array_fill(null::bigint, array[cardinality(deliveries)]);
  positions int[] := array[1];
  ids text[] := array[deliveries[1].task_id];
  tasks noeta._task[];
  reached int := 0;
  n int;
  delivery noeta._delivery;
  task noeta._task;
  seq_before bigint;
  changed noeta._task[];
  cancelled_ids text[];
  reasons text[];
begin
  if cardinality(deliveries) <> 1 then
    select
      coalesce(array_agg(d.ordinality order by d.task_id collate "C", d.ordinality), '{}'),
      array_agg(distinct d.task_id collate "C" order by d.task_id collate "C")
    into positions, ids
    from unnest(deliveries) with ordinality d;
  end if;
  tasks := noeta._locked(ids, patient => true);

  foreach n in array positions loop
    delivery := deliveries[n];
    if reached = 0 or ids[reached] is distinct from delivery.task_id then
      if task.inbox_seq > seq_before then
        changed := array_append(changed, task);
      end if;
      reached := reached + 1;
      task := tasks[reached];
      seq_before := task.inbox_seq;
    end if;

    if delivery.dedupe_key is not null then
      seqs[n] := -noeta._first_seq(delivery.task_id, delivery.dedupe_key);
      continue when seqs[n] is not null;
    end if;

    if task.task_id is null then
      continue when delivery.missing_ok;
      raise 'task %: no such task', left(delivery.task_id, 512) using errcode = 'NT001';
    elsif task.status = 'ended' then
      continue when delivery.missing_ok;
      raise 'task %: it has ended (%)', task.task_id, task.outcome using errcode = 'NT002';
    end if;

    task := noeta._receive(task, delivery);
    seqs[n] := task.inbox_seq;

    if task.holder is not null then
      perform noeta._notify(noeta.worker_channel(task.holder), task.task_id);
    end if;
    if task.has_children and task.cancel_seq = task.inbox_seq then
      cancelled_ids := array_append(cancelled_ids, task.task_id);
      reasons := array_append(reasons, delivery.item ->> 'reason');
    end if;
  end loop;

  if task.inbox_seq > seq_before then
    changed := array_append(changed, task);
  end if;
  if changed is not null then
    perform noeta._save(changed);
  end if;
  if cancelled_ids is not null then
    perform noeta._cancel_children(cancelled_ids, reasons);
  end if;
  return seqs;
end
$$;

-- sql/inbox/_receive.sql
-- Puts one item into a locked, live task's inbox, and wakes the task if the item should.
create function noeta._receive(task noeta._task, delivery noeta._delivery) returns noeta._task
language plpgsql as $$
declare
  item jsonb := delivery.item;
  type text := item ->> 'type';
  now timestamptz := noeta._now();
  meets boolean := false;
begin
  if type = 'Answer' then
    item := noeta._accept_answer(task, item);
  elsif item ? 'resume' and (task.stopped is null or delivery.sender ? 'task_id') then
    raise 'task %: only a stopped task can be resumed, and only from outside any task', task.task_id
      using errcode = '22023';
  end if;

  -- A wait that has been met and has woken the task is not read again.
  if task.wait_seq is not null and (task.met_seq is null or not task.woken) and (task.idle or type <> 'ChildEnded') then
    meets := noeta._meets(task, noeta._open_wait(task.task_id, task.wait_seq), item, delivery.wake, delivery.sender);
  end if;

  if task.inbox_seq - task.taken_seq >= 100000 and type in ('Say', 'External')
    and not (meets and (delivery.wake or task.met_seq is null)) then
    raise 'task %: its inbox is full, at 100000 unread items', task.task_id using errcode = '54000';
  end if;

  task.inbox_seq := task.inbox_seq + 1;
  insert into noeta._inbox (task_id, seq, item, dedupe_key, wake, sender, at, bytes)
  values (
    task.task_id, task.inbox_seq, item, delivery.dedupe_key, delivery.wake, delivery.sender, now,
    octet_length(item::text)
  );

  if type = 'Cancel' then
    task := noeta._note_cancel(task, item);
  elsif type = 'ChildEnded' and item ->> 'child_id' = any(task.blockers) then
    task := noeta._await_children(task, noeta._open_wait(task.task_id, task.wait_seq));
  end if;

  if meets then
    task.met_seq := least(task.met_seq, task.inbox_seq);
  end if;
  task.woken := task.woken or (delivery.wake and (meets or not task.wait_only));

  if task.woken and task.status = 'waiting' then
    task := noeta._settle(task, least(now, task.ready_at));
  end if;
  return task;
end
$$;

-- sql/inbox/_note_cancel.sql
-- Notes that the task's newest item is a Cancel.
-- A full one sticks, closes its requests, and does not wait for start_at.
create function noeta._note_cancel(task noeta._task, item jsonb) returns noeta._task
language plpgsql as $$
begin
  task.interrupt_seq := task.inbox_seq;
  if noeta._is_full_cancel(item) then
    task.cancel_seq := coalesce(task.cancel_seq, task.inbox_seq);
    task.woken := true;
    if task.has_requests then
      perform noeta._close_requests(task);
    end if;
  end if;
  return task;
end
$$;

-- Claims: how a worker gets a task, and holds it

-- sql/claims/claim.sql
create function noeta.claim(
  worker text, queue text default 'default', max_tasks int default 1, lease interval default '30 s',
  kinds text[] default null
) returns table (
  task_id text, kind text, epoch bigint, seq bigint, inputs jsonb, snapshot jsonb, events jsonb, more boolean,
  cancelled boolean, kept_lost boolean, seals int, unattended boolean,
  snapshot_seq bigint, parent_id text, root_id text, depth int, lease_until timestamptz, now timestamptz
)
language plpgsql as $$
declare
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
      candidates := noeta._admit(queue, kinds, max_tasks - cardinality(claimed), passed);
    else
      candidates := array(
        select t from noeta._task t
        where t.queue = claim.queue and t.status = 'ready' and t.lane = 0 and (kinds is null or t.kind = any(kinds))
          and t.task_id <> all(passed)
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

`kinds` is a filter, not an index: give a large backlog that these workers cannot run a queue of its own.';

-- sql/claims/take.sql
create function noeta.take(task_id text, epoch bigint, after_seq bigint default null)
returns table (seq bigint, inputs jsonb, events jsonb, more boolean, cancelled boolean, status text, now timestamptz)
language plpgsql as $$
declare
  before noeta._task := noeta._fence(task_id, (noeta._locked(array[task_id], patient => true))[1], epoch);
  task noeta._task := before;
  taken noeta._taken;
begin
  if after_seq not between 0 and task.seq then
    raise 'task %: after_seq must be between 0 and %, not %', task_id, task.seq, after_seq using errcode = '22023';
  end if;

  now := noeta._now();
  taken := noeta._take(task, now);
  task := taken.task;
  if task.seq > before.seq or task.handed_seq > before.handed_seq then
    task.status := 'running';
    task.ready_at := null;
    perform noeta._save(array[task]);
  end if;

  events := '[]';
  if after_seq < task.seq then
    select part.seq, part.events into seq, events from noeta._log_part(task_id, after_seq) part;
  end if;
  seq := coalesce(seq, task.seq);
  inputs := taken.inputs;
  more := seq < task.seq or task.handed_seq < task.inbox_seq;
  cancelled := task.cancel_seq is not null;
  status := task.status;
  return next;
end
$$;

comment on function noeta.take is
'Takes input in the middle of a claim, as `claim` does at its start, behind the same fence as `append`. `inputs` has the
items not yet handed to this holder. With `after_seq`, `events` has what follows that seq, so a call whose reply was
lost can be repeated, and `after_seq => 0` reads the log from its start. While `more` is set, call again with the `seq`
returned. A kept task that takes something is `running` until it waits again.';

-- sql/claims/renew.sql
create function noeta.renew(task_ids text[], epochs bigint[], lease interval default '30 s')
returns table (
  task_id text, held boolean, lease_until timestamptz, unread boolean, cancel_pending boolean, due_at timestamptz,
  woken boolean, cancelled boolean, now timestamptz
)
language plpgsql as $$
declare
  free text[];
  busy text[];
begin
  lease := noeta._lease(lease);
  if cardinality(task_ids) is distinct from cardinality(epochs) or task_ids is null then
    raise 'renew needs as many epochs as task ids' using errcode = '22023';
  end if;

  -- A row that a delivery has locked is renewed beside it. "for key share" does not wait for the delivery, and keeps
  -- _promote from calling the lease lapsed before that renewal commits.
  free := array(select t.task_id from noeta._task t where t.task_id = any(task_ids) for no key update skip locked);
  busy := array(
    select t.task_id from noeta._task t
    where t.task_id = any(array(select unnest(task_ids) except select unnest(free)))
    for key share skip locked
  );
  now := noeta._now();

  return query
  with asked as materialized (
    select
      a.n, a.task_id, a.epoch, found.task,
      a.task_id in (select unnest(free)) as is_free, a.task_id in (select unnest(busy)) as is_busy,
      case when found.task is distinct from null then noeta._lease_until(found.task) end as was_until
    from unnest(task_ids, epochs) with ordinality a (task_id, epoch, n)
    left join lateral (
      select t as task from noeta._task t
      where t.task_id = a.task_id and t.epoch = a.epoch and t.holder is not null offset 0
    ) found on true
  ),

  live as (
    select distinct asked.task_id, asked.epoch, asked.is_free, asked.is_busy
    from asked where asked.was_until > renew.now
  ),

  on_the_row as (
    update noeta._task t set lease_until = greatest(t.lease_until, renew.now + lease)
    where t.task_id = any(array(select live.task_id from live where live.is_free))
  ),

  beside_the_row as (
    insert into noeta._renewal as r (task_id, epoch, lease_until)
    select live.task_id, live.epoch, renew.now + lease from live where live.is_busy order by live.task_id
    on conflict on constraint _renewal_pkey do update
    set epoch = excluded.epoch,
      lease_until = greatest(excluded.lease_until, case when r.epoch = excluded.epoch then r.lease_until end)
  )

  select
    asked.task_id, state.held,
    case when state.held then
      greatest(asked.was_until, case when asked.is_free or asked.is_busy then renew.now + lease end)
    end,
    state.held and (asked.task).inbox_seq > (asked.task).taken_seq,
    state.held and coalesce((asked.task).interrupt_seq > (asked.task).taken_seq, false),
    case when state.held then noeta._due_at(asked.task) end,
    state.held and (asked.task).woken,
    (asked.task).cancel_seq is not null,
    renew.now
  from asked, lateral (select coalesce(asked.was_until > renew.now, false) as held) state
  order by asked.n;
end
$$;

comment on function noeta.renew is
'Extends many leases in one call, and returns a row for each, in order. No delivery can delay or prevent it. A lease is
never shortened, and one that has lapsed stays lost. The other columns make it the holder''s poll.

| Column | Meaning |
|---|---|
| `held` | the claim is still yours; if not, stop its work |
| `unread` | the inbox has items that are not in the log |
| `woken` | one of those wakes the task: a kept task should `take` now |
| `cancel_pending` | one of those is a `Cancel`, of either sort |
| `cancelled` | the task has had a full cancel |
| `due_at` | when a deadline or timer of its wait falls due: a kept task should `take` then |';

-- sql/claims/next_due.sql
create function noeta.next_due(queue text default 'default', kinds text[] default null) returns interval
language plpgsql as $$
begin
  return least(
    (
      select t.ready_at from noeta._task t
      where t.queue = next_due.queue and t.status = 'ready' and t.lane = 0 and (kinds is null or t.kind = any(kinds))
      order by t.priority desc, t.ready_at limit 1
    ),
    (select noeta._now() from noeta._open_lanes(queue, kinds, 1)),
    (
      select coalesce(t.lease_until, t.ready_at) from noeta._task t
      where t.queue = next_due.queue and t.status <> 'ready' and coalesce(t.lease_until, t.ready_at) is not null
        and (kinds is null or t.kind = any(kinds))
      order by coalesce(t.lease_until, t.ready_at) limit 1
    )
  ) - noeta._now();
end
$$;

comment on function noeta.next_due is
'How long a worker may sleep: the time until a task of this queue falls due or a lease lapses, or null if none will.
Zero or less after an empty `claim` means that a claimable task is locked by a transaction, whose end may send no
notification: try again shortly.';

-- sql/claims/_grant.sql
-- Starts a new epoch on a locked, ready task, and seals the last one if it was interrupted. The task comes back
-- running, unless the seal parked or ended it.
create function noeta._grant(task noeta._task, worker text, lease interval, now timestamptz) returns noeta._task
language plpgsql as $$
begin
  -- From the clock, not a counter: a replica promoted without the last claim must not hand out its epoch again.
  task.epoch := greatest(task.epoch + 1, (date_part('epoch', clock_timestamp()) * 1e6)::bigint);
  task.holder := worker;
  task.lease_until := now + lease;
  task.status := 'running';
  task.handed_seq := task.inbox_read_seq;
  task.wait_only := task.wait_only and task.wait_seq is not null;

  if task.interrupted then
    task := noeta._seal(task, now);
  end if;
  return task;
end
$$;

-- sql/claims/_take.sql
-- Fires due timers, and hands the holder the next part of the inbox: about 4 MiB, and at least one item. Logs
-- InputTaken for what is new in that, and TaskWoken once the item that met the wait is in the log.
create function noeta._take(task noeta._task, now timestamptz) returns noeta._taken
language plpgsql as $$
declare
  inputs jsonb := '[]'::jsonb;
  through bigint;
  items jsonb[];
  item jsonb;
  sender jsonb;
  wake boolean;
  size int;
  bytes int := 0;
begin
  if noeta._due_at(task) <= now then
    task := noeta._fire_timers(task, now);
  end if;

  if task.inbox_seq > task.handed_seq then
    through := task.handed_seq;
    while through < least(task.inbox_seq, task.handed_seq + 20000) loop
      select i.item, i.sender, i.wake, i.bytes into item, sender, wake, size
      from noeta._inbox i where i.task_id = task.task_id and i.seq = through + 1;
      bytes := bytes + size + 128;
      exit when bytes > 4 * 1024 * 1024 and items is not null;
      through := through + 1;
      item := item || jsonb_build_object('seq', through, 'sender', sender);
      items := array_append(items, case when wake then item else item || '{"wake": false}' end);
    end loop;
    inputs := to_jsonb(items);

    if through > task.taken_seq then
      task := noeta._log(task, 'InputTaken', jsonb_build_object('through', through, 'items', case
        when task.handed_seq = task.taken_seq then inputs
        else jsonb_path_query_array(inputs, '$[*] ? (@.seq > $taken)', jsonb_build_object('taken', task.taken_seq))
      end));
      task.taken_seq := through;
    end if;
    task.handed_seq := through;
  end if;

  if task.met_seq <= task.taken_seq then
    task := noeta._close_wait(noeta._log(task, 'TaskWoken', jsonb_build_object(
      'wait_seq', task.wait_seq, 'inbox_seq', task.met_seq
    )));
  elsif task.taken_seq = task.inbox_seq then
    task.woken := false;
  end if;
  return (task, inputs)::noeta._taken;
end
$$;

-- sql/claims/_fence.sql
-- Returns a locked task, if the caller still holds its claim.
create function noeta._fence(task_id text, task noeta._task, epoch bigint) returns noeta._task
language plpgsql as $$
begin
  if task.task_id is null then
    raise 'task %: no such task', left(task_id, 512) using errcode = 'NT001';
  elsif task.epoch is distinct from epoch then
    raise 'task %: claim lost: epoch % is not the latest', task_id, epoch using errcode = 'NT003';
  elsif task.status = 'ended' then
    raise 'task %: it has ended (%)', task_id, task.outcome using errcode = 'NT002';
  elsif task.holder is null then
    raise 'task %: claim lost: it was handed back, or its lease lapsed', task_id using errcode = 'NT003';
  elsif task.lease_until <= noeta._now() and noeta._lease_until(task) <= noeta._now() then
    perform noeta._confirm_lapse(task);
    raise 'task %: claim lost: its lease lapsed', task_id using errcode = 'NT003';
  end if;
  return task;
end
$$;

-- sql/claims/_lease_until.sql
-- When a claim's lease ends, counting a renewal that was made beside the row.
create function noeta._lease_until(task noeta._task) returns timestamptz
language plpgsql stable as $$
begin
  return greatest(
    task.lease_until,
    (select r.lease_until from noeta._renewal r where r.task_id = task.task_id and r.epoch = task.epoch)
  );
end
$$;

-- sql/claims/_confirm_lapse.sql
-- A renewal beside the row leaves the row as it was, so an old snapshot would miss it and not be told. Before such a
-- caller calls a lease lapsed, this makes Postgres raise 40001 if there is a renewal that it cannot see.
create function noeta._confirm_lapse(task noeta._task) returns void
language plpgsql as $$
begin
  if current_setting('transaction_isolation') in ('repeatable read', 'serializable') then
    insert into noeta._renewal (task_id, epoch, lease_until) values (task.task_id, task.epoch, task.lease_until)
    on conflict do nothing;
  end if;
end
$$;

-- sql/claims/_drop_claim.sql
-- Leaves the task with no holder. Whatever the holder still kept in its process is lost.
create function noeta._drop_claim(task noeta._task) returns noeta._task
language plpgsql immutable as $$
begin
  task.holder := null;
  task.lease_until := null;
  task.kept_lost := task.kept_lost or task.kept;
  task.kept := false;
  return task;
end
$$;

-- Scheduling: priorities, and limits on how many tasks with one key run at once

-- sql/scheduling/_schedule.sql
-- Gives a new task the priority and the concurrency key that its options ask for.
create function noeta._schedule(task noeta._task, named text, spec jsonb) returns noeta._task
language plpgsql immutable as $$
declare
  priority numeric := noeta._field(named, spec, 'priority', 'number')::numeric;
  concurrency jsonb := noeta._field(named, spec, 'concurrency', 'object');
  most bigint;
begin
  if scale(priority) > 0 or abs(priority) > 32767 then
    raise 'task %: priority must be a whole number from -32767 to 32767', named using errcode = '22023';
  end if;
  task.priority := coalesce(priority::smallint, task.priority);

  if concurrency is not null then
    concurrency := noeta._object(named, 'concurrency', concurrency, '{key,limit}');
    task.concurrency_key := noeta._id(named, 'a concurrency key', concurrency -> 'key');
    most := noeta._count(named, 'a concurrency limit', concurrency -> 'limit');
    if most not between 1 and 1000000 then
      raise 'task %: a concurrency limit must be from 1 to 1000000, not %', named, most using errcode = '22023';
    end if;
    task.concurrency_limit := most::int;
    task.lane := (hashtextextended(task.concurrency_key, 0) & 9223372036854775807) | 1;
  end if;
  return task;
end
$$;

-- sql/scheduling/_admit.sql
-- Locks and returns a queue's next "most" tasks, when some have a concurrency key: those that their limits let run.
-- Lanes get turns in the order of their tasks. A turn that one cannot use, because its task is locked, goes to a task
-- from further back.
create function noeta._admit(queue text, kinds text[], most int, passed text[]) returns noeta._task[]
language plpgsql as $$
declare
  turn record;
  stripe int;
  held bigint := 0;
  task noeta._task;
  admitted noeta._task[] := array[]::noeta._task[];
  admitted_lanes bigint[] := array[]::bigint[];
begin
  for turn in
    select next.lane, count(*) as tasks
    from (
      select open.lane, row_number() over (order by head.priority desc, head.ready_at) as place
      from (
        select 0::bigint as lane, most::bigint as room
        union all
        select * from noeta._open_lanes(queue, kinds, least(most, 1000) + 16)
      ) open, lateral (
        select t.priority, t.ready_at from noeta._task t
        where t.queue = _admit.queue and t.status = 'ready' and t.lane = open.lane
          and (kinds is null or t.kind = any(kinds))
        order by t.priority desc, t.ready_at limit least(open.room, most)
      ) head
    ) next
    group by next.lane, next.place > most
    order by min(next.place)
  loop
    exit when cardinality(admitted) = most;

    -- One claim at a time counts a lane. It also writes a row, so that one with an old snapshot gets 40001.
    if turn.lane <> 0 then
      stripe := ((turn.lane >> 1) % 256)::int;
      continue when not pg_try_advisory_xact_lock(hashtext('noeta.lanes'), stripe);
      insert into noeta._stripe values (stripe)
      on conflict on constraint _stripe_pkey do update set stripe = excluded.stripe;
      held := noeta._held_in(turn.lane) + cardinality(array_positions(admitted_lanes, turn.lane));
    end if;

    for task in
      select t.* from noeta._task t
      where t.queue = _admit.queue and t.status = 'ready' and t.lane = turn.lane
        and (kinds is null or t.kind = any(kinds)) and t.task_id <> all(passed)
      order by t.priority desc, t.ready_at limit least(turn.tasks, most - cardinality(admitted))
      for no key update skip locked
    loop
      exit when turn.lane <> 0 and held >= task.concurrency_limit;
      held := held + 1;
      admitted := array_append(admitted, task);
      admitted_lanes := array_append(admitted_lanes, turn.lane);
      passed := array_append(passed, task.task_id);
    end loop;
  end loop;
  return admitted;
end
$$;

-- sql/scheduling/_open_lanes.sql
-- Finds up to "most" lanes of a queue that have a ready task, and room for it. It reads one task of each lane, so a
-- full lane costs the same whatever its backlog. It starts at a random lane and goes round, so none is always last.
create function noeta._open_lanes(queue text, kinds text[], most int) returns table (lane bigint, room bigint)
language plpgsql as $$
declare
  pivot bigint := (random() * 9.2e18)::bigint;
  after bigint := pivot;
  wrapped boolean := false;
begin
  while most > 0 loop
    select t.lane, t.concurrency_limit into lane, room from noeta._task t
    where t.queue = _open_lanes.queue and t.status = 'ready' and t.lane > after
      and (kinds is null or t.kind = any(kinds))
    order by t.lane, t.priority desc, t.ready_at limit 1;

    exit when wrapped and (lane is null or lane > pivot);
    wrapped := wrapped or lane is null;
    after := coalesce(lane, 0);
    continue when lane is null;

    room := room - noeta._held_in(lane);
    if room > 0 then
      most := most - 1;
      return next;
    end if;
  end loop;
end
$$;

-- sql/scheduling/_held_in.sql
-- How many of a lane's tasks are claimed. A kept claim counts: it can go back to work without asking.
create function noeta._held_in(lane bigint) returns bigint
language plpgsql as $$
begin
  return (select count(*) from noeta._task t where t.lane = _held_in.lane and t.lane <> 0 and t.holder is not null);
end
$$;

-- sql/scheduling/_announce_room.sql
-- Tasks of these lanes have been handed back. Tells the workers of each queue in which another is ready.
create function noeta._announce_room(lanes bigint[]) returns void
language plpgsql as $$
declare
  name text := '';
  freed bigint;
begin
  loop
    select t.queue into name from noeta._task t where t.queue > name and t.status = 'ready' order by t.queue limit 1;
    exit when not found;
    -- A probe for each. With "= any", or as a subquery of the query above, the plan may read the whole backlog.
    foreach freed in array lanes loop
      if exists (select from noeta._task t where t.queue = name and t.status = 'ready' and t.lane = freed) then
        perform noeta._notify(noeta.queue_channel(name), 'ready');
        exit;
      end if;
    end loop;
  end loop;
end
$$;

-- The log: how the holder writes

-- sql/log/append.sql
create function noeta.append(task_id text, epoch bigint, events jsonb default '[]', patch jsonb default '{}')
returns table (
  seq bigint, status text, unread boolean, cancel_pending boolean, woken boolean, due_at timestamptz, records jsonb
)
language plpgsql as $$
declare
  task noeta._task := (noeta._append(
    jsonb_build_array(jsonb_build_object('task_id', task_id, 'epoch', epoch, 'events', events, 'patch', patch)),
    patient => true
  ))[1];
begin
  seq := task.seq;
  status := task.status;
  unread := task.inbox_seq > task.taken_seq;
  cancel_pending := coalesce(task.interrupt_seq > task.taken_seq, false);
  woken := task.woken;
  due_at := noeta._due_at(task);
  records := noeta._records(task);
  return next;
end
$$;

comment on function noeta.append is
'The holder''s only write: adds `events`, each `{"type", "data"}`, to the log and applies `patch`, all or nothing. It is
fenced: unless `epoch` is the task''s and its lease is live, it raises `NT003`. The types `TaskCreated`, `InputTaken`,
`Waiting`, `TaskWoken`, `StepAttemptAbandoned`, `TaskEnded`, `core/sent` and `core/timer` are the kernel''s, and refused.

| Patch key | Meaning |
|---|---|
| `after_seq` | the last seq that the holder knows; `NT004` if the log has moved. It settles a retry after a lost reply |
| `begin` | activities now in flight: `[{"id", "name", "effect", "cleanup"}]`. A crash with an `effect` in flight parks the task |
| `finish` | ids of the activities that are over. Handing the task back finishes all |
| `children` | `[{"task_id", "kind", "input", "queue", "group", "unattended", "labels", "priority", "concurrency"}]`; `queue` defaults to the parent''s |
| `deliver` | `[{"task_id", "item", "dedupe_key", "wake"}]`; a missing or ended receiver is passed over |
| `timers` | `[{"name", "at", "text"}]`; the same name replaces, and `"at": null` clears. They fire only while the task waits on `input` |
| `withdraw` | ids of open requests to close now, rather than with the next wait |
| `labels` | an object to merge into the task''s labels. Lists show the label `title` |
| `snapshot` | the fold of the log through these `events`, but not the kernel''s records of this append |
| `wait` | `{"on", "ids", "until", "detail", "only"}`, or `{"on": "any", "of": [...]}`: log `Waiting` and hand the task back |
| `keep` | `true`, beside `wait`: keep the claim while waiting. What is in flight stays so, and is sealed if the claim is lost |
| `park` | `{"reason", "text"}`: stop the task for a person, as recovery does |
| `end` | `{"outcome", "result", "error", "usage", "if_drained"}`: `outcome` is `completed`, `failed` or `cancelled`. Tells the parent and cancels live children. With `if_drained`, `NT005` while a waking item is unread |
| `release` | `true`: give the claim up, consuming nothing. It counts as a crash only if an effect is in flight |

Any waking item makes a waiting task `ready`; with `"only": true`, just one that meets the wait (see `matches_wake`).
A wait on `approval` or `question` opens a request for each id, with `detail` keyed by id: `{"prompt", "tool",
"arguments"}`, or `{"questions": [{"id", "question", "options": [{"label", "description"}], "multiSelect"}]}`.

After a full cancel, `NT007` refuses children, and effects while the `Cancel` is unread. Once it is taken the task
cannot wait; it may begin effects to clean up, which need `"cleanup": true` if an approval is among its inputs.

`unread`, `cancel_pending`, `woken` and `due_at` are as for `renew`. While the claim goes on, `records` has the events
that the kernel logged after the holder''s own.';

-- sql/log/append_many.sql
create function noeta.append_many(appends jsonb, patient boolean default false)
returns table (
  task_id text, seq bigint, status text, unread boolean, cancel_pending boolean, woken boolean, due_at timestamptz,
  records jsonb, error_code text, error text
)
language plpgsql
-- This bounds a patient call, and the one wait of any other: for a child's id that another transaction inserts.
set lock_timeout = '100ms'
as $$
declare
  size int;
  tasks noeta._task[];
  busy boolean[];
begin
  appends := noeta._batch('appends', appends);
  size := jsonb_array_length(appends);
  if size = 0 then
    return;
  end if;

  -- One subtransaction a batch, not one an append. A batch that fails is halved until the culprits stand alone.
  begin
    tasks := noeta._append(appends, patient is true);
  exception when others then
    get stacked diagnostics error_code = returned_sqlstate, error = message_text;
  end;

  if error_code is null then
    return query
    select
      t.task_id, t.seq, t.status, t.inbox_seq > t.taken_seq, coalesce(t.interrupt_seq > t.taken_seq, false), t.woken,
      noeta._due_at(t), case when t.holder is null then '[]' else noeta._records(t) end, null, null
    from unnest(tasks) t;
    return;
  elsif size = 1 then
    task_id := appends -> 0 ->> 'task_id';
    return next;
    return;
  end if;

  -- Siblings all find their parent locked at once, and halving would try each of them many times.
  if error_code = '55P03' then
    busy := array(select noeta._is_busy(a) from jsonb_array_elements(appends) a);
  end if;
  if true = any(busy) then
    return query
    with listed as (
      select a.append, a.n, busy[a.n] as is_busy, row_number() over (partition by busy[a.n] order by a.n) as place
      from jsonb_array_elements(appends) with ordinality a (append, n)
    ),
    outcome as (
      select false as is_busy, made.* from noeta.append_many((
        select coalesce(jsonb_agg(listed.append order by listed.n), '[]') from listed where not listed.is_busy
      )) with ordinality made
    )
    select
      listed.append ->> 'task_id', o.seq, o.status, o.unread, o.cancel_pending, o.woken, o.due_at, o.records,
      case when listed.is_busy then '55P03' else o.error_code end,
      case when listed.is_busy then format('task %s: another transaction has locked it, or its parent',
        listed.append ->> 'task_id') else o.error end
    from listed left join outcome o on o.is_busy = listed.is_busy and o.ordinality = listed.place
    order by listed.n;
  else
    return query select * from noeta.append_many(
      jsonb_path_query_array(appends, 'strict $[0 to $half - 1]', jsonb_build_object('half', size / 2))
    );
    return query select * from noeta.append_many(
      jsonb_path_query_array(appends, 'strict $[$half to last]', jsonb_build_object('half', size / 2))
    );
  end if;
end
$$;

comment on function noeta.append_many is
'Makes many appends in one call: a JSON array of `{"task_id", "epoch", "events", "patch"}`, each as for `append`.
Returns a row for each, in order. One that is refused changes nothing and has its SQLSTATE in `error_code`; the others
go ahead. It does not wait for locked rows: such an append gets `55P03`, and can be made again. A `patient`
call first waits for each lock for up to 100 ms, so keep those apart from the appends that must not be held up.';

-- sql/log/_append.sql
-- Applies a JSON array of appends, all or none, and returns their tasks as they then stand, in order. The outcome is
-- that of making every append's own changes first, and then every delivery. An impatient caller gets 55P03 rather
-- than wait for a row.
create function noeta._append(appends jsonb, patient boolean) returns noeta._task[]
language plpgsql as $$
declare
  last int := jsonb_array_length(appends) - 1;
  append jsonb;
  patch jsonb;
  id text;
  epoch bigint;
  ids text[];
  ending_ids text[];
  deliveries noeta._delivery[];
  task noeta._task;
  tasks noeta._task[];
  ended noeta._task[];
  freed_lanes bigint[];
begin
  -- Find every row that will be written, and lock them in order.
  for i in 0 .. last loop
    append := appends -> i;
    id := noeta._field('(none)', append, 'task_id', 'string', true) #>> '{}';
    ids := array_append(ids, id);
    patch := noeta._object(
      id, 'the patch',
      coalesce(nullif(noeta._object(id, 'an append', append, '{task_id,epoch,events,patch}') -> 'patch', 'null'), '{}'),
      '{after_seq,begin,finish,children,deliver,timers,withdraw,labels,snapshot,wait,keep,park,end,release}'
    );
    if patch ?| '{end,park}' then
      ending_ids := array_append(ending_ids, id);
    end if;
    if patch -> 'deliver' <> 'null' then
      deliveries := deliveries || noeta._check_deliveries(noeta._field(id, patch, 'deliver', 'array'), id);
    end if;
  end loop;

  tasks := noeta._lock_for_append(ids, ending_ids, deliveries, patient);

  for i in 0 .. last loop
    append := appends -> i;
    id := ids[i + 1];
    epoch := noeta._count(id, 'epoch', append -> 'epoch');
    task := noeta._fence(id, tasks[i + 1], epoch);
    -- The same, behind the fence. But events bear the epoch that their writer gave, so check() need not trust it.
    task.epoch := epoch;
    task := noeta._apply(
      task,
      coalesce(noeta._field(id, append, 'events', 'array'), '[]'),
      coalesce(nullif(append -> 'patch', 'null'), '{}')
    );
    tasks[i + 1] := task;
    if task.lane <> 0 and task.holder is null and array_position(freed_lanes, task.lane) is null then
      freed_lanes := array_append(freed_lanes, task.lane);
    end if;
    if task.status = 'ended' and (task.parent_id is not null or task.has_children) then
      ended := array_append(ended, task);
    end if;
  end loop;
  perform noeta._save(tasks);
  if freed_lanes is not null then
    perform noeta._announce_room(freed_lanes);
  end if;

  -- A child's last words reach its parent before the news of its end.
  if cardinality(deliveries) > 0 then
    perform noeta._deliver(deliveries);
  end if;
  if ended is not null then
    perform noeta._report_ends(ended);
  end if;

  if deliveries is not null or (ended is not null and last > 0) then
    for i in 1 .. last + 1 loop
      continue when tasks[i].status = 'ended';
      select t.* into task from noeta._task t where t.task_id = ids[i];
      task.new_events := tasks[i].new_events;
      tasks[i] := task;
    end loop;
  end if;
  return tasks;
end
$$;

-- sql/log/_lock_for_append.sql
-- Locks what appends will write: their tasks, whoever they deliver to, the parents of tasks that may end, and the
-- trees that an end or a Cancel reaches. Returns their tasks, in order.
create function noeta._lock_for_append(
  task_ids text[], ending_ids text[], deliveries noeta._delivery[], patient boolean
) returns noeta._task[]
language plpgsql as $$
declare
  tasks noeta._task[];
  task noeta._task;
  alone boolean := deliveries is null;
  wanted text[] := task_ids;
  trees text[];
begin
  -- With no waiting there is no lock order to keep, so the rows can be read first. Mostly they are all that is needed.
  if not patient then
    tasks := noeta._locked(task_ids, patient => false);
    foreach task in array tasks loop
      if task.task_id is null or (ending_ids is not null and (task.parent_id is not null or task.has_children)) then
        alone := false;
      end if;
    end loop;
    if alone then
      return tasks;
    end if;
  elsif alone and ending_ids is null and cardinality(task_ids) = 1 then
    return noeta._locked(task_ids, patient => true);
  end if;

  if ending_ids is not null then
    select
      wanted || array_agg(distinct t.parent_id) filter (where t.parent_id is not null),
      array_agg(t.task_id) filter (where t.has_children)
    into wanted, trees
    from noeta._task t where t.task_id = any(ending_ids);
  end if;

  if deliveries is not null then
    select wanted || array_agg(d.task_id), trees || array_agg(d.task_id) filter (where noeta._is_full_cancel(d.item))
    into wanted, trees
    from unnest(deliveries) d;
  end if;

  if not noeta._lock(wanted, trees, patient) then
    raise 'task %: another transaction has locked it, or a task that it must write to', task_ids[1]
      using errcode = '55P03';
  end if;
  return noeta._locked(task_ids, patient => true);
end
$$;

-- sql/log/_is_busy.sql
-- Whether another transaction has locked an append's task or, if that is to end, its parent. If not, they are now ours.
create function noeta._is_busy(append jsonb) returns boolean
language plpgsql as $$
declare
  task_ids text[];
begin
  select array_remove(array[t.task_id, case when append -> 'patch' ? 'end' then t.parent_id end], null) into task_ids
  from noeta._task t where t.task_id = append ->> 'task_id';
  return found and not noeta._lock_rows(task_ids, patient => false);
end
$$;

-- sql/log/_apply.sql
-- Applies one append to a fenced task: everything but its deliveries, which come after the task is saved.
create function noeta._apply(task noeta._task, events jsonb, patch jsonb) returns noeta._task
language plpgsql as $$
declare
  id text := task.task_id;
begin
  if task.seq <> (case when patch -> 'after_seq' <> 'null' then noeta._count(id, 'after_seq', patch -> 'after_seq') end)
  then
    raise 'task %: the log has moved: it is at seq %, not %', id, task.seq, patch -> 'after_seq'
      using errcode = 'NT004';
  end if;

  if patch -> 'begin' not in ('null', '[]') or patch -> 'finish' not in ('null', '[]') then
    task := noeta._track(task, noeta._field(id, patch, 'begin', 'array'), noeta._field(id, patch, 'finish', 'array'));
    -- A kept task that begins or finishes something is at work again.
    task.status := 'running';
  end if;

  if events <> '[]' then
    task := noeta._log_events(task, events);
  end if;

  -- The snapshot stands before the kernel's records of this append, which the holder has not folded yet.
  if patch -> 'snapshot' <> 'null' then
    insert into noeta._snapshot (task_id, state) values (id, noeta._payload(id, 'the snapshot', patch -> 'snapshot'))
    on conflict (task_id) do update set state = excluded.state;
    task.snapshot_seq := task.seq;
  end if;

  -- after_seq shows a repeat only if the log has moved, and neither a child nor a delivery moves it.
  if events = '[]' and patch -> 'after_seq' <> 'null'
    and (patch -> 'children' not in ('null', '[]') or patch -> 'deliver' not in ('null', '[]')) then
    task := noeta._log(task, 'core/sent', '{}');
  end if;

  if patch -> 'children' <> 'null' then
    task := noeta._spawn(task, noeta._field(id, patch, 'children', 'array'));
  end if;
  if patch -> 'timers' <> 'null' then
    task := noeta._set_timers(task, noeta._field(id, patch, 'timers', 'array'));
  end if;
  if patch -> 'labels' <> 'null' then
    task.labels := noeta._labels(id, task.labels || noeta._field(id, patch, 'labels', 'object'));
  end if;
  if patch -> 'withdraw' not in ('null', '[]') then
    perform noeta._withdraw_requests(id, noeta._field(id, patch, 'withdraw', 'array'));
  end if;
  return noeta._hand_back(task, patch, noeta._now());
end
$$;

-- sql/log/_hand_back.sql
-- Applies the one key of a patch that says how the claim goes on: wait, park, end or release.
create function noeta._hand_back(task noeta._task, patch jsonb, now timestamptz) returns noeta._task
language plpgsql as $$
declare
  id text := task.task_id;
  wait jsonb := nullif(patch -> 'wait', 'null');
  park jsonb := nullif(patch -> 'park', 'null');
  ending jsonb := nullif(patch -> 'end', 'null');
  keep boolean := patch ? 'keep' and noeta._field(id, patch, 'keep', 'boolean') is not distinct from 'true';
  release boolean := patch ? 'release' and noeta._field(id, patch, 'release', 'boolean') is not distinct from 'true';
begin
  if num_nonnulls(wait, park, ending) + release::int > 1 then
    raise 'task %: a patch takes only one of wait, park, end and release', id using errcode = '22023';
  elsif keep and wait is null then
    raise 'task %: keep goes with wait', id using errcode = '22023';
  end if;

  if ending is not null then
    task.inbox_read_seq := task.handed_seq;
    return noeta._end(task, ending);

  elsif wait is not null then
    task := noeta._wait(task, wait);
    task.inbox_read_seq := task.handed_seq;
    -- Inputs that an earlier holder took, and this one never fetched, are still to be acted on.
    task.woken := task.woken or task.handed_seq < task.taken_seq;
    task.kept := keep;
    task.kept_lost := false;
    if not keep then
      task.in_flight := null;
      task := noeta._drop_claim(task);
    elsif task.woken then
      perform noeta._notify(noeta.worker_channel(task.holder), id);
    end if;
    -- A kept task with an activity in flight is still in the attempt that may be crashing.
    if task.in_flight is null then
      task.seals := 0;
    end if;

  elsif park is not null then
    park := noeta._payload(id, 'park', noeta._object(id, 'park', park, '{reason,text}'));
    return noeta._park(
      task, noeta._id(id, 'a park''s reason', park -> 'reason'),
      coalesce(noeta._field(id, park, 'text', 'string'), park -> 'reason') #>> '{}', now
    );

  elsif release and (task.status = 'running' or task.in_flight is not null) then
    task.interrupted := noeta._has_effect(task.in_flight);
    task.in_flight := case when task.interrupted then task.in_flight end;
    task.status := 'ready';
    -- It keeps its place in the queue.
    task.ready_at := least(task.ready_at, now);
    return noeta._announce(noeta._drop_claim(task));

  elsif release then
    task := noeta._drop_claim(task);
  end if;

  return case task.status when 'waiting' then noeta._settle(task, now) else task end;
end
$$;

-- sql/log/_log.sql
-- Adds one of the kernel's records to the task's new events.
create function noeta._log(task noeta._task, type text, data jsonb) returns noeta._task
language plpgsql immutable as $$
begin
  task.seq := task.seq + 1;
  task.new_events := task.new_events || (task.seq, type, data)::noeta._entry;
  return task;
end
$$;

-- sql/log/_log_events.sql
-- Checks a worker's events, and adds them to the task's new events.
create function noeta._log_events(task noeta._task, events jsonb) returns noeta._task
language plpgsql immutable as $$
declare
  entries noeta._entry[] := task.new_events;
  event jsonb;
  type text;
begin
  for i in 0 .. jsonb_array_length(events) - 1 loop
    event := noeta._payload(
      task.task_id, 'an event', noeta._object(task.task_id, 'an event', events -> i, '{type,data}')
    );
    type := noeta._id(task.task_id, 'an event''s type', event -> 'type');
    if type in (
      'TaskCreated', 'InputTaken', 'Waiting', 'TaskWoken', 'StepAttemptAbandoned', 'TaskEnded', 'core/sent',
      'core/timer'
    ) then
      raise 'task %: only the kernel logs %', task.task_id, type using errcode = '22023';
    end if;
    task.seq := task.seq + 1;
    entries := array_append(entries, (task.seq, type, coalesce(event -> 'data', '{}'))::noeta._entry);
  end loop;
  task.new_events := entries;
  return task;
end
$$;

-- sql/log/_log_part.sql
-- The next part of a log: about 4 MiB, and at least one event. "seq" is the last event in it.
create function noeta._log_part(task_id text, after_seq bigint) returns table (seq bigint, events jsonb)
language sql stable as $$
  -- From rows, because jsonb_agg of jsonb_build_object encodes each event twice.
  select max(part.seq), coalesce(to_jsonb(array_agg((part.seq, part.type, part.data)::noeta._entry)), '[]')
  from (
    select e.seq, e.type, e.data, sum(e.bytes + 64) over (order by e.seq rows unbounded preceding) as bytes
    from noeta._event e
    where e.task_id = _log_part.task_id and e.seq > after_seq and e.seq <= after_seq + 20000
    order by e.seq
  ) part
  where part.bytes <= 4 * 1024 * 1024 or part.seq = after_seq + 1
$$;

-- sql/log/_records.sql
-- The kernel's own records among a task's new events, for a holder that goes on and has to fold them.
create function noeta._records(task noeta._task) returns jsonb
language plpgsql stable as $$
declare
  entry noeta._entry;
  records jsonb[] := array[]::jsonb[];
begin
  if task.holder is not null and task.new_events is not null then
    foreach entry in array task.new_events loop
      if entry.type in ('core/sent', 'core/timer', 'Waiting') then
        records := array_append(records, to_jsonb(entry));
      end if;
    end loop;
  end if;
  return to_jsonb(records);
end
$$;

-- Waits

-- sql/waits/matches_wake.sql
create function noeta.matches_wake(wait jsonb, item jsonb) returns boolean
language plpgsql stable as $$
declare
  type text := item ->> 'type';
begin
  if type = 'Cancel' then
    return true;
  elsif type = 'TimerFired' and noeta._time('(none)', 'fire_at', item -> 'fire_at')
    >= noeta._time('(none)', 'until', wait -> 'until') then
    return true;
  elsif wait ->> 'on' = 'any' and jsonb_typeof(wait -> 'of') = 'array' then
    for i in 0 .. jsonb_array_length(wait -> 'of') - 1 loop
      if noeta.matches_wake(wait -> 'of' -> i, item) then
        return true;
      end if;
    end loop;
  end if;

  return coalesce(
    case wait ->> 'on'
      when 'input' then type is not null
      when 'message' then type = 'Say'
      when 'approval' then type = 'Answer' and wait -> 'ids' ? (item ->> 'request_id')
      when 'question' then type = 'Answer' and wait -> 'ids' ? (item ->> 'request_id')
      when 'signal' then type = 'External' and wait -> 'ids' ? (item ->> 'name')
      when 'children' then type = 'ChildEnded' and wait -> 'ids' ? (item ->> 'child_id')
      when 'group' then type = 'ChildEnded' and wait -> 'ids' ? (item ->> 'group')
    end,
    false
  );
end
$$;

comment on function noeta.matches_wake is
'Whether an item meets a wait. It reads no table, and looks at identity fields only.

| `on` | Met by |
|---|---|
| `input` | any item |
| `message` | a `Say` |
| `approval`, `question` | an `Answer` whose `request_id` is in `ids` |
| `signal` | an `External` whose `name` is in `ids` |
| `children` | a `ChildEnded` whose `child_id` is in `ids` |
| `group` | a `ChildEnded` whose `group` is in `ids` |
| `timer` | its `until`, as below |
| `any` | whatever meets one of the waits in `of` |
| every wait | a `Cancel`; a `TimerFired` whose `fire_at` is at or after `until` |

The kernel adds two conditions: `children` and `group` are met only when all those children have ended, and `input`
only by an item that was sent with `wake`.';

-- sql/waits/_wait.sql
-- Makes the task wait, and tries the wait against its unread items.
create function noeta._wait(task noeta._task, wait jsonb) returns noeta._task
language plpgsql as $$
begin
  if task.cancel_seq <= task.taken_seq then
    raise 'task %: it is cancelled, so it can only end', task.task_id using errcode = 'NT007';
  end if;

  -- A wait that is still open has been tried against every item already.
  if task.wait_seq is null or task.stopped is not null or wait <> noeta._open_wait(task.task_id, task.wait_seq) then
    task := noeta._begin_wait(task, wait);
    if task.inbox_seq > task.taken_seq then
      task := noeta._try_unread(task, wait);
    end if;
  elsif task.has_requests then
    -- Refuses a request that has been withdrawn since, which nobody could ever answer.
    task := noeta._set_requests(task, wait);
  end if;

  task.status := 'waiting';
  return task;
end
$$;

-- sql/waits/_begin_wait.sql
-- Checks a new wait, logs Waiting, and notes on the task what a delivery needs to know about it.
create function noeta._begin_wait(task noeta._task, wait jsonb) returns noeta._task
language plpgsql as $$
declare
  id text := task.task_id;
  arms jsonb;
  awaited text[];
begin
  task := noeta._close_wait(task);
  if wait ->> 'on' = 'any' then
    wait := noeta._object(id, 'a wait on any', wait, '{on,of,until,detail,only}');
    if wait ? 'detail' then
      perform noeta._field(id, wait, 'detail', 'object');
    end if;
    arms := noeta._field(id, wait, 'of', 'array', true);
    if arms = '[]' then
      raise 'task %: a wait on any needs waits in "of"', id using errcode = '22023';
    end if;
    task.deadline := noeta._time(id, 'until', wait -> 'until');
    for i in 0 .. jsonb_array_length(arms) - 1 loop
      task.deadline := least(
        task.deadline, noeta._check_arm(id, noeta._object(id, 'a wait in "of"', arms -> i, '{on,ids,until,detail}'))
      );
      awaited := array_append(awaited, arms -> i ->> 'on');
    end loop;
  else
    task.deadline := noeta._check_arm(id, noeta._object(id, 'a wait', wait, '{on,ids,until,detail,only}'));
    awaited := array[wait ->> 'on'];
  end if;

  task := noeta._log(task, 'Waiting', noeta._payload(id, 'the wait', wait));
  task.wait_seq := task.seq;
  task.wait_only := noeta._field(id, wait, 'only', 'boolean') is not distinct from 'true';
  task.idle := 'input' = any(awaited);

  if task.has_requests or awaited && '{approval,question}' then
    task := noeta._set_requests(task, wait);
  end if;
  if awaited && '{children,group}' then
    perform noeta._check_children(id, wait);
    task := noeta._await_children(task, wait);
  end if;
  return task;
end
$$;

-- sql/waits/_try_unread.sql
-- Applies to a task's unread items the rule that _receive applies to later ones.
create function noeta._try_unread(task noeta._task, wait jsonb) returns noeta._task
language plpgsql stable as $$
declare
  first_met bigint;
  woken boolean;
begin
  select min(unread.seq) filter (where unread.meets), bool_or(unread.wake and (unread.meets or not task.wait_only))
  into first_met, woken
  from (
    select i.seq, i.wake, noeta._meets(task, wait, i.item, i.wake, i.sender) as meets
    from noeta._inbox i
    where i.task_id = task.task_id and i.seq > task.taken_seq
      -- What was said before a task stopped is no answer to why it stopped.
      and (task.stopped is null or i.item ->> 'type' = 'Cancel')
    offset 0
  ) unread;

  task.met_seq := least(task.met_seq, first_met);
  task.woken := task.woken or woken is true;
  return task;
end
$$;

-- sql/waits/_check_arm.sql
-- Refuses a simple wait that is malformed, and returns its deadline.
create function noeta._check_arm(task_id text, arm jsonb) returns timestamptz
language plpgsql stable as $$
declare
  awaited text := noeta._field(task_id, arm, 'on', 'string', true) #>> '{}';
  ids jsonb := coalesce(noeta._field(task_id, arm, 'ids', 'array'), '[]');
  until timestamptz;
begin
  if arm ? 'until' then
    until := noeta._time(task_id, 'until', arm -> 'until');
  end if;
  if arm ? 'detail' then
    perform noeta._field(task_id, arm, 'detail', 'object');
  end if;

  if awaited in ('approval', 'question', 'signal', 'children', 'group') then
    if ids = '[]' then
      raise 'task %: a wait on % needs ids', task_id, awaited using errcode = '22023';
    end if;
    perform noeta._id(task_id, 'each of a wait''s ids', id) from jsonb_array_elements(ids) id;
  elsif awaited not in ('input', 'message', 'timer') then
    raise 'task %: cannot wait on "%" here', task_id, left(awaited, 100) using errcode = '22023',
      hint = 'Wait on input, message, approval, question, signal, children, group or timer, or on any of those.';
  elsif ids <> '[]' then
    raise 'task %: a wait on % takes no ids', task_id, awaited using errcode = '22023';
  elsif awaited = 'timer' and until is null then
    raise 'task %: a wait on timer needs until', task_id using errcode = '22023';
  end if;
  return until;
end
$$;

-- sql/waits/_arms.sql
-- The simple waits that make up a wait: those of an "any", or else itself.
create function noeta._arms(wait jsonb) returns jsonb
language sql stable as $$
  select case wait ->> 'on' when 'any' then wait -> 'of' else jsonb_build_array(wait) end
$$;

-- sql/waits/_open_wait.sql
-- The task's open wait, which lives in the log.
create function noeta._open_wait(task_id text, wait_seq bigint) returns jsonb
language plpgsql stable as $$
declare
  wait jsonb;
begin
  select e.data into wait from noeta._event e where e.task_id = _open_wait.task_id and e.seq = wait_seq;
  return wait;
end
$$;

-- sql/waits/_meets.sql
-- Whether one item meets the task's wait by itself. A child's end does not: see _await_children.
create function noeta._meets(task noeta._task, wait jsonb, item jsonb, wake boolean, sender jsonb) returns boolean
language plpgsql stable as $$
begin
  -- A quiet item does not meet a wait on input, but may meet one beside it.
  if task.idle and not wake then
    return noeta.matches_wake(
      jsonb_build_object('on', 'any', 'of', jsonb_path_query_array(wait, '$.of[*] ? (@.on != "input")')), item
    );
  end if;

  return case
    when task.stopped is not null and item ->> 'type' = 'Say' then wake and not sender ? 'task_id'
    when item ->> 'type' = 'ChildEnded' and not task.idle then false
    else noeta.matches_wake(wait, item)
  end;
end
$$;

-- sql/waits/_due_at.sql
-- When the open wait falls due: at its deadline or, if the task is idle, its first named timer.
create function noeta._due_at(task noeta._task) returns timestamptz
language sql immutable as $$
  select least(task.deadline, case when task.idle then task.timer_at end)
$$;

-- sql/waits/_settle.sql
-- Gives a waiting task its status and ready_at: it is ready if it has been woken or is due, unless it is kept.
create function noeta._settle(task noeta._task, now timestamptz) returns noeta._task
language plpgsql as $$
begin
  task.ready_at := noeta._due_at(task);

  if task.woken and task.stopped is not null then
    task.stopped := null;
    perform noeta._notify(noeta.request_channel(), task.task_id);
  end if;

  if task.holder is null and (task.woken or task.ready_at <= now) then
    task.status := 'ready';
    -- A deadline long past is no way to jump the queue.
    task.ready_at := now;
  end if;
  return noeta._announce(task);
end
$$;

-- sql/waits/_close_wait.sql
create function noeta._close_wait(task noeta._task) returns noeta._task
language plpgsql immutable as $$
begin
  task.wait_seq := null;
  task.wait_only := false;
  task.idle := false;
  task.deadline := null;
  task.blockers := null;
  task.met_seq := null;
  task.woken := false;
  return task;
end
$$;

-- Requests: approvals and questions

-- sql/requests/_set_requests.sql
-- Makes the task's open requests exactly those that its new wait names.
create function noeta._set_requests(task noeta._task, wait jsonb) returns noeta._task
language plpgsql as $$
declare
  arm jsonb;
  ids text[];
  named text[] := array[]::text[];
  details jsonb;
  until timestamptz;
begin
  for arm in select a from jsonb_array_elements(noeta._arms(wait)) a where a ->> 'on' in ('approval', 'question') loop
    ids := array(select jsonb_array_elements_text(arm -> 'ids'));
    details := noeta._object(
      task.task_id, 'detail, which is keyed by request id', coalesce(nullif(arm -> 'detail', 'null'), '{}'), ids
    );
    -- An "any" may hold the detail for its waits.
    details := coalesce(nullif(wait -> 'detail', 'null'), '{}') || details;
    until := noeta._readable(least((arm ->> 'until')::timestamptz, (wait ->> 'until')::timestamptz));
    perform noeta._open_request(task, id, arm ->> 'on', noeta._field(task.task_id, details, id, 'object'), until)
    from unnest(ids) id;
    named := named || ids;
    task.has_requests := true;
  end loop;

  update noeta._request r set closed_seq = 0
  where r.task_id = task.task_id and r.closed_seq is null and r.request_id not in (select unnest(named));
  if found then
    perform noeta._notify(noeta.request_channel(), task.task_id);
  end if;
  return task;
end
$$;

-- sql/requests/_open_request.sql
-- Opens a request, or carries one over into a new wait. What a person is shown never changes; the deadline may.
create function noeta._open_request(task noeta._task, request_id text, kind text, detail jsonb, until timestamptz)
returns void
language plpgsql as $$
declare
  earlier noeta._request;
begin
  if task.unattended then
    raise 'task %: it is unattended, so nobody can answer request %', task.task_id, request_id using errcode = 'NT008';
  elsif kind = 'question' and detail is not null then
    perform noeta._check_questions(task.task_id, detail);
  end if;

  select r.* into earlier from noeta._request r
  where r.task_id = task.task_id and r.request_id = _open_request.request_id;

  if not found then
    -- A Cancel that is still unread has closed the request before it opens.
    insert into noeta._request (task_id, request_id, kind, detail, opened_at, until, closed_seq)
    values (task.task_id, request_id, kind, detail, noeta._now(), until, task.cancel_seq);
    perform noeta._notify(noeta.request_channel(), task.task_id);
  elsif earlier.closed_seq <= task.taken_seq or earlier.kind <> kind then
    raise 'task %: request id % has been used', task.task_id, request_id
      using errcode = '22023', hint = 'An id names one request for life. Ask again under a new id.';
  elsif earlier.until is distinct from until then
    update noeta._request r set until = _open_request.until
    where r.task_id = task.task_id and r.request_id = _open_request.request_id;
  end if;
end
$$;

-- sql/requests/_check_questions.sql
-- Refuses a question's detail that a front end could not show, or that no answer could be checked against.
create function noeta._check_questions(task_id text, detail jsonb) returns void
language plpgsql immutable as $$
declare
  questions jsonb := noeta._field(task_id, detail, 'questions', 'array', true);
  question jsonb;
begin
  for question in select jsonb_array_elements(questions) loop
    perform
      noeta._id(task_id, 'a question''s id', question -> 'id'),
      noeta._field(task_id, question, 'question', 'string', true),
      noeta._field(task_id, question, 'multiSelect', 'boolean');
    perform noeta._field(task_id, option, 'label', 'string', true)
    from jsonb_array_elements(noeta._field(task_id, question, 'options', 'array')) option;
  end loop;

  if questions = '[]' or jsonb_array_length(questions) <> (
    select count(distinct q ->> 'id') from jsonb_array_elements(questions) q
  ) then
    raise 'task %: "questions" needs at least one question, each with its own id', task_id using errcode = '22023';
  end if;
end
$$;

-- sql/requests/_accept_answer.sql
-- Closes the open request that an Answer fits, in the name of the task's next item, and returns the item to store.
create function noeta._accept_answer(task noeta._task, item jsonb) returns jsonb
language plpgsql as $$
declare
  request noeta._request;
begin
  update noeta._request r set closed_seq = task.inbox_seq + 1
  where r.task_id = task.task_id and r.request_id = item ->> 'request_id'
    and (r.closed_seq is null and coalesce(r.until, 'infinity') > noeta._now()) is true
  returning r.* into request;

  if not found then
    raise 'task %: no open request %', task.task_id, item ->> 'request_id'
      using errcode = 'NT006', hint = 'noeta.requests lists the open ones.';
  elsif request.kind = 'approval' and item ->> 'decision' is null then
    raise 'task %: request % is an approval, so decision must be allow or deny', task.task_id, request.request_id
      using errcode = '22023';
  elsif request.kind = 'question' then
    if item ->> 'decision' is not null or item -> 'always' = 'true' then
      raise 'task %: request % is a question, so it takes data and no decision', task.task_id, request.request_id
        using errcode = '22023';
    end if;
    item := item || jsonb_build_object('answers', noeta._read_answers(request, item -> 'data'));
  end if;

  perform noeta._notify(noeta.request_channel(), task.task_id);
  return item;
end
$$;

-- sql/requests/_read_answers.sql
-- Checks an Answer's data against a request's questions, and returns every answer in the one full form.
create function noeta._read_answers(request noeta._request, data jsonb) returns jsonb
language plpgsql stable as $$
declare
  id text := request.task_id;
  -- A request with no detail is a single open question, named as the request is.
  questions jsonb := coalesce(
    request.detail -> 'questions', jsonb_build_array(jsonb_build_object('id', request.request_id))
  );
  answers jsonb;
begin
  if jsonb_typeof(data) = 'string' and jsonb_array_length(questions) = 1 then
    answers := jsonb_build_object(questions -> 0 ->> 'id', data);
  elsif jsonb_typeof(data -> 'answers') = 'object' then
    answers := noeta._object(id, 'data', data, '{answers}') -> 'answers';
  else
    raise 'task %: request % takes data of the form {"answers": {"<id>": {"selected": [...], "other": "..."}}}',
      id, request.request_id using errcode = '22023', hint = 'A plain JSON string answers a single question.';
  end if;

  answers := noeta._object(id, 'answers', answers, array(select q ->> 'id' from jsonb_array_elements(questions) q));
  return (
    select jsonb_object_agg(q ->> 'id', noeta._read_answer(id, q, coalesce(answers -> (q ->> 'id'), '{}')))
    from jsonb_array_elements(questions) q
  );
end
$$;

-- sql/requests/_read_answer.sql
-- Checks the answer to one question, and returns it as {"selected", "other"}.
-- A plain string selects the option of that label, whatever its case or padding; any other string is "other".
create function noeta._read_answer(task_id text, question jsonb, answer jsonb) returns jsonb
language plpgsql stable as $$
declare
  labels jsonb := jsonb_path_query_array(question, '$.options[*].label');
  what text := format('the answer to question %s', question ->> 'id');
  typed text;
  selected jsonb;
  other text;
begin
  if jsonb_typeof(answer) = 'string' then
    typed := answer #>> '{}';
    select jsonb_agg(label) into selected from jsonb_array_elements_text(labels) label
    where case when labels ? typed then label = typed else lower(label) = lower(btrim(typed, e' \t\r\n')) end;
    answer := case jsonb_array_length(selected)
      when 1 then jsonb_build_object('selected', selected) else jsonb_build_object('other', typed)
    end;
  end if;

  answer := noeta._object(task_id, what, answer, '{selected,other}');
  selected := coalesce(noeta._field(task_id, answer, 'selected', 'array'), '[]');
  other := noeta._field(task_id, answer, 'other', 'string') #>> '{}';

  if not labels @> selected then
    raise 'task %: % selects %, but the options are %', task_id, what, left(selected::text, 200), labels
      using errcode = '22023';
  elsif jsonb_array_length(selected) > 1 and question -> 'multiSelect' is distinct from 'true' then
    raise 'task %: % may select only one option', task_id, what using errcode = '22023';
  elsif selected = '[]' and coalesce(other, '') !~ '\S' then
    raise 'task %: % is empty', task_id, what using errcode = '22023';
  end if;
  return jsonb_build_object('selected', selected, 'other', other);
end
$$;

-- sql/requests/_close_requests.sql
-- Closes open requests in the name of the task's newest item: all of them, or those whose deadline is due by then.
create function noeta._close_requests(task noeta._task, due_by timestamptz default null) returns void
language plpgsql as $$
begin
  update noeta._request r set closed_seq = task.inbox_seq
  where r.task_id = task.task_id and r.closed_seq is null and (due_by is null or r.until <= due_by);
  if found then
    perform noeta._notify(noeta.request_channel(), task.task_id);
  end if;
end
$$;

-- sql/requests/_withdraw_requests.sql
-- Closes requests that the holder no longer wants answered, without waiting for a wait that leaves them out.
create function noeta._withdraw_requests(task_id text, ids jsonb) returns void
language plpgsql as $$
declare
  named text[] := array(select noeta._id(task_id, 'each id in withdraw', id) from jsonb_array_elements(ids) id);
begin
  update noeta._request r set closed_seq = 0
  where r.task_id = _withdraw_requests.task_id and r.closed_seq is null and r.request_id = any(named);
  if found then
    perform noeta._notify(noeta.request_channel(), task_id);
  end if;
end
$$;

-- Children

-- sql/children/_spawn.sql
-- Creates a task's children. They share its root, and its queue unless they name another.
create function noeta._spawn(task noeta._task, children jsonb) returns noeta._task
language plpgsql as $$
declare
  child jsonb;
begin
  if children = '[]' then
    return task;
  elsif task.cancel_seq is not null then
    raise 'task %: it is cancelled, so it cannot create a child', task.task_id using errcode = 'NT007';
  elsif jsonb_array_length(children) > 10000 then
    raise 'task %: % children in one append, over the limit of 10000', task.task_id, jsonb_array_length(children)
      using errcode = '54000';
  elsif task.depth >= 32 then
    raise 'task %: a child would be deeper than the limit of 32', task.task_id using errcode = '54000';
  end if;

  for i in 0 .. jsonb_array_length(children) - 1 loop
    child := noeta._object(
      task.task_id, 'a child', children -> i, '{task_id,kind,input,queue,group,unattended,labels,priority,concurrency}'
    );
    perform noeta._create(child, task);
  end loop;
  task.has_children := true;
  return case when task.wait_seq is null then task else noeta._recount_groups(task) end;
end
$$;

-- sql/children/_check_children.sql
-- Refuses a wait on a task that is not a child of this one, since its end would never be reported.
create function noeta._check_children(task_id text, wait jsonb) returns void
language plpgsql stable as $$
declare
  stranger text;
begin
  select id into stranger
  from jsonb_array_elements(noeta._arms(wait)) arm, jsonb_array_elements_text(arm -> 'ids') id
  where arm ->> 'on' = 'children'
    and (select t.parent_id from noeta._task t where t.task_id = id) is distinct from _check_children.task_id
  limit 1;
  if found then
    raise 'task %: cannot wait on %, which is not its child', task_id, stranger using errcode = '22023';
  end if;
end
$$;

-- sql/children/_await_children.sql
-- Meets the wait if some set of children that it names has all reported. Otherwise picks, for each set, one child
-- that has not: a blocker. Only a blocker's end can meet the wait, so every other end costs the same however many
-- children there are. The first blocker is the last child, which is likely to end last. Later ones are picked at
-- random, and so replaced about ln(n) times, in whatever order children end.
create function noeta._await_children(task noeta._task, wait jsonb) returns noeta._task
language plpgsql as $$
declare
  blockers text[];
  met_seq bigint;
begin
  with arm as (
    select a.n, a.wait ->> 'on' as awaited, id, id_n
    from jsonb_array_elements(noeta._arms(wait)) with ordinality a (wait, n),
      jsonb_array_elements_text(a.wait -> 'ids') with ordinality ids (id, id_n)
    where a.wait ->> 'on' in ('children', 'group')
  ),

  member as (
    select arm.n, null as group_id, arm.id as child_id, arm.id_n as child_n from arm where arm.awaited = 'children'
    union all
    select arm.n, arm.id, child.task_id, row_number() over ()
    from arm
    left join lateral (
      select t.task_id from noeta._task t where t.parent_id = task.task_id and t.group_id = arm.id offset 0
    ) child on true
    where arm.awaited = 'group'
  ),

  progress as (
    select
      (array_agg(member.child_id order by case when task.blockers is not null then random() end, member.child_n desc)
        filter (where report.seq is null))[1] as blocker,
      coalesce(max(report.seq), 0) as last_report
    from member
    left join lateral (
      -- As in _first_seq, which a call for each child would make several times slower.
      select i.seq from noeta._inbox i
      where i.task_id collate "POSIX" = task.task_id and i.dedupe_key = 'child:' || member.child_id
      limit 1
    ) report on true
    group by member.n, member.group_id
  )

  select array_agg(progress.blocker), min(progress.last_report) filter (where progress.blocker is null)
  into blockers, met_seq
  from progress;

  task.blockers := case when met_seq is null then blockers end;
  task.met_seq := least(task.met_seq, met_seq);
  task.woken := task.woken or met_seq is not null;
  return task;
end
$$;

-- sql/children/_recount_groups.sql
-- New children may join a group that the open wait names, even one whose earlier members have all ended. So whether
-- that wait is met is worked out afresh.
create function noeta._recount_groups(task noeta._task) returns noeta._task
language plpgsql as $$
declare
  wait jsonb := noeta._open_wait(task.task_id, task.wait_seq);
begin
  if not noeta._arms(wait) @> '[{"on": "group"}]' then
    return task;
  end if;
  task.met_seq := null;
  task.woken := false;
  return noeta._try_unread(noeta._await_children(task, wait), wait);
end
$$;

-- sql/children/_report_ends.sql
-- For tasks that have just ended and been saved: tells their parents, and cancels their live children.
create function noeta._report_ends(tasks noeta._task[]) returns void
language plpgsql as $$
declare
  task noeta._task;
  ending jsonb;
  reports noeta._delivery[];
  parent_ids text[];
begin
  foreach task in array tasks loop
    if task.parent_id is not null then
      ending := task.new_events[cardinality(task.new_events)].data;
      reports := array_append(reports, (
        task.parent_id,
        jsonb_build_object(
          'type', 'ChildEnded', 'child_id', task.task_id, 'group', task.group_id, 'status', task.outcome
        ) || (ending - 'outcome'),
        'child:' || task.task_id, true, true, noeta._sender(task.task_id)
      )::noeta._delivery);
    end if;
    if task.has_children then
      parent_ids := array_append(parent_ids, task.task_id);
    end if;
  end loop;

  if reports is not null then
    perform noeta._deliver(reports);
  end if;
  if parent_ids is not null then
    perform noeta._cancel_children(parent_ids, array_fill('its parent ended'::text, array[cardinality(parent_ids)]));
  end if;
end
$$;

-- sql/children/_cancel_children.sql
-- Cancels the live children of locked trees; each delivery carries on downwards.
-- A child that is cancelled already is passed over, since all below it is too.
create function noeta._cancel_children(parent_ids text[], reasons text[]) returns void
language plpgsql as $$
declare
  deliveries noeta._delivery[];
begin
  select array_agg((
    child.task_id, jsonb_build_object('type', 'Cancel', 'reason', parent.reason, 'turn_only', false),
    null, true, true, noeta._sender(parent.task_id)
  )::noeta._delivery)
  into deliveries
  from unnest(parent_ids, reasons) parent (task_id, reason), lateral (
    select t.task_id from noeta._task t
    where t.parent_id = parent.task_id and t.outcome is null and t.cancel_seq is null
    offset 0
  ) child;

  if deliveries is not null then
    perform noeta._deliver(deliveries);
  end if;
end
$$;

-- Timers

-- sql/timers/_set_timers.sql
-- Sets, replaces and clears named timers, and logs core/timer for each.
create function noeta._set_timers(task noeta._task, timers jsonb) returns noeta._task
language plpgsql as $$
declare
  id text := task.task_id;
  entries noeta._entry[] := task.new_events;
  given jsonb;
  timer noeta._timer;
begin
  for i in 0 .. jsonb_array_length(timers) - 1 loop
    given := noeta._payload(id, 'a timer', noeta._object(id, 'a timer', timers -> i, '{name,at,text}'));
    if not given ? 'at' then
      raise 'task %: a timer needs "at": a time, or null to clear it', id using errcode = '22023';
    end if;

    task.seq := task.seq + 1;
    timer := (
      id, noeta._id(id, 'a timer''s name', given -> 'name'), noeta._time(id, 'at', given -> 'at'),
      noeta._field(id, given, 'text', 'string') #>> '{}', task.seq
    );
    entries := array_append(entries, (task.seq, 'core/timer', '{"text": null}' || given)::noeta._entry);

    delete from noeta._timer t where t.task_id = id and t.name = timer.name;
    insert into noeta._timer select timer.* where timer.fire_at is not null;
  end loop;

  task.new_events := entries;
  task.timer_at := (select min(t.fire_at) from noeta._timer t where t.task_id = id);
  return task;
end
$$;

-- sql/timers/_fire_timers.sql
-- Fires what is due: the named timers of an idle task, and then the deadline of a wait that nothing has met.
create function noeta._fire_timers(task noeta._task, now timestamptz) returns noeta._task
language plpgsql as $$
declare
  timer noeta._timer;
begin
  if task.idle and task.timer_at <= now then
    for timer in
      with due as (delete from noeta._timer t where t.task_id = task.task_id and t.fire_at <= now returning t.*)
      select * from due order by due.fire_at, due.set_seq
    loop
      task := noeta._fire(task, timer.name, timer.text, timer.fire_at, timer.set_seq);
    end loop;
    task.timer_at := (select min(t.fire_at) from noeta._timer t where t.task_id = task.task_id);
  end if;

  if task.deadline <= now and task.met_seq is null then
    task := noeta._fire(task, null, null, task.deadline, task.wait_seq);
    if task.has_requests then
      perform noeta._close_requests(task, task.deadline);
    end if;
  end if;
  return task;
end
$$;

-- sql/timers/_fire.sql
-- Delivers one TimerFired. A deadline has no name, and is set by its Waiting event.
-- fire_at is in UTC, so that the log does not depend on the time zone of whoever claims.
create function noeta._fire(task noeta._task, name text, text text, fire_at timestamptz, set_seq bigint)
returns noeta._task
language sql as $$
  select noeta._receive(task, (
    task.task_id,
    jsonb_build_object(
      'type', 'TimerFired', 'name', name, 'text', text,
      'fire_at', (to_jsonb(fire_at at time zone 'UTC') #>> '{}') || '+00:00'
    ),
    format('timer:%s:%s', name, set_seq), true, false, noeta._sender(task.task_id)
  )::noeta._delivery)
$$;

-- Recovery

-- sql/recovery/sweep.sql
create function noeta.sweep(max_tasks int default 1000) returns table (lapsed int, due int)
language plpgsql as $$
declare
  queue text := '';
  done record;
begin
  if (max_tasks >= 1) is not true then
    raise 'max_tasks must be 1 or more, not %', max_tasks using errcode = '22023';
  end if;

  lapsed := 0;
  due := 0;
  while lapsed + due < max_tasks loop
    queue := noeta._next_queue(queue);
    exit when queue is null;
    done := noeta._promote(queue, null, max_tasks - lapsed - due, spare => 0);
    lapsed := lapsed + done.lapsed;
    due := due + done.due;
  end loop;

  delete from noeta._renewal r where r.task_id = any(array(
    select old.task_id from noeta._renewal old where old.lease_until < noeta._now()
    limit max_tasks for update skip locked
  ));
  perform noeta._drop_dead_text(max_tasks);
  return next;
end
$$;

comment on function noeta.sweep is
'Returns up to `max_tasks` lapsed claims and due waits, of every queue, to `ready`, and counts them. It only keeps the
views truthful: `claim` does the same for its own queue, and seals and sets `kept_lost` alike either way. Workers call
it now and then; pg_cron can too.';

-- sql/recovery/_next_queue.sql
-- The next queue, by name, that has a claim or a due time. One index probe, however many tasks wait.
create function noeta._next_queue(after text) returns text
language sql stable as $$
  select t.queue from noeta._task t
  where t.queue > after and t.status <> 'ready' and coalesce(t.lease_until, t.ready_at) is not null
  order by t.queue limit 1
$$;

-- sql/recovery/_promote.sql
-- Makes a queue's lapsed claims and due waits ready, oldest first, and counts them. A task with a concurrency key may
-- find no room, so up to "spare" of those do not count towards max_tasks: they must not hold up the tasks behind them.
create function noeta._promote(queue text, kinds text[], max_tasks int, spare int, out lapsed int, out due int)
language plpgsql as $$
declare
  now timestamptz := noeta._now();
  task noeta._task;
  changed noeta._task[];
  keyed int := 0;
begin
  lapsed := 0;
  due := 0;

  -- "for update", unlike every other lock here, conflicts with the "for key share" that guards a renewal.
  for task in
    select t.* from noeta._task t
    where t.queue = _promote.queue and t.status <> 'ready' and coalesce(t.lease_until, t.ready_at) <= now
      and (kinds is null or t.kind = any(kinds))
    order by coalesce(t.lease_until, t.ready_at)
    for update skip locked
  loop
    if task.holder is null then
      task.status := 'ready';
      due := due + 1;
    else
      task := noeta._lapse(task, now);
      lapsed := lapsed + (task.holder is null)::int;
    end if;
    changed := array_append(changed, task);
    keyed := keyed + (task.lane <> 0)::int;
    exit when lapsed + due - least(keyed, spare) >= max_tasks;
  end loop;

  if changed is not null then
    perform noeta._save(changed);
  end if;
  if lapsed + due > 0 then
    perform noeta._notify(noeta.queue_channel(queue), 'ready');
  end if;
end
$$;

-- sql/recovery/_lapse.sql
-- Takes a locked task from a holder whose lease has run out, unless it was renewed beside the row.
create function noeta._lapse(task noeta._task, now timestamptz) returns noeta._task
language plpgsql as $$
begin
  task.lease_until := noeta._lease_until(task);
  if task.lease_until > now then
    return task;
  end if;

  perform noeta._confirm_lapse(task);
  task.interrupted := task.status = 'running' or task.in_flight is not null;
  task.ready_at := task.lease_until;
  task.status := 'ready';
  return noeta._drop_claim(task);
end
$$;

-- sql/recovery/_track.sql
-- Keeps the list of activities in flight. An id in both "begun" and "finished" ends its earlier run if it has one in
-- flight, and starts again; otherwise it is over as soon as it began.
create function noeta._track(task noeta._task, begun jsonb, finished jsonb) returns noeta._task
language plpgsql stable as $$
declare
  id text := task.task_id;
  activity jsonb;
  checked jsonb[] := array[]::jsonb[];
  over text[] := array[]::text[];
begin
  for i in 0 .. coalesce(jsonb_array_length(finished), 0) - 1 loop
    over := array_append(over, noeta._id(id, 'each id in finish', finished -> i));
  end loop;

  for i in 0 .. coalesce(jsonb_array_length(begun), 0) - 1 loop
    activity := noeta._object(id, 'an activity', begun -> i, '{id,name,effect,cleanup}');
    activity := jsonb_build_object(
      'id', noeta._id(id, 'an activity''s id', activity -> 'id'),
      'name', coalesce(noeta._id(id, 'an activity''s name', activity -> 'name', false), activity ->> 'id'),
      'effect', coalesce(noeta._field(id, activity, 'effect', 'boolean'), 'false')
    );
    if task.cancel_seq is not null and activity -> 'effect' = 'true' then
      perform noeta._check_cleanup(task, noeta._field(id, begun -> i, 'cleanup', 'boolean')::boolean is true);
    end if;
    checked := array_append(checked, activity);
  end loop;

  if task.in_flight is null then
    task.baseline_seq := task.seq;
  end if;

  -- One thing at a time is the usual way, and needs no query.
  if task.in_flight is null and cardinality(checked) = 1 and cardinality(over) = 0 then
    task.in_flight := to_jsonb(checked);
    return task;
  elsif cardinality(checked) = 0 and task.in_flight -> 1 is null and task.in_flight -> 0 ->> 'id' = any(over) then
    task.in_flight := null;
    return task;
  end if;

  task.in_flight := noeta._payload(id, 'the list of activities in flight', (
    select jsonb_agg(run.activity order by run.n)
    from (
      select
        (array_agg(a.activity order by a.n desc))[1] as activity, min(a.n) as n, count(*) as runs,
        a.activity ->> 'id' in (select unnest(over)) as ended
      from jsonb_array_elements(coalesce(task.in_flight, '[]') || to_jsonb(checked)) with ordinality a (activity, n)
      group by a.activity ->> 'id', ended
    ) run
    where run.runs > 1 or not run.ended
  ));
  return task;
end
$$;

-- sql/recovery/_check_cleanup.sql
-- A cancelled task may begin an effect only to clean up, which it cannot be doing before it has read the Cancel.
-- With an approval among its inputs the effect might be the approved one, so the holder must say that it is not.
create function noeta._check_cleanup(task noeta._task, marked boolean) returns void
language plpgsql stable as $$
begin
  if task.cancel_seq > task.handed_seq or (not marked and exists (
    select from noeta._inbox i
    where i.task_id = task.task_id and i.seq > task.inbox_read_seq and i.item ->> 'decision' = 'allow'
  )) then
    raise 'task %: it is cancelled, so it cannot begin this effect', task.task_id
      using errcode = 'NT007', hint = 'Take the Cancel first, and mark a clean-up with "cleanup": true.';
  end if;
end
$$;

-- sql/recovery/_has_effect.sql
create function noeta._has_effect(in_flight jsonb) returns boolean
language sql immutable as $$
  select coalesce(in_flight @> '[{"effect": true}]', false)
$$;

-- sql/recovery/_must_park.sql
-- Why an interrupted task cannot simply be run again, or null if it can.
create function noeta._must_park(task noeta._task) returns text
language sql immutable as $$
  select case when noeta._has_effect(task.in_flight) then 'effect_in_flight' when task.seals >= 2 then 'crash_loop' end
$$;

-- sql/recovery/_seal.sql
-- Logs the end of an attempt whose holder never handed the task back, and parks the task if it must.
create function noeta._seal(task noeta._task, now timestamptz) returns noeta._task
language plpgsql as $$
declare
  reason text := noeta._must_park(task);
  names text := (
    select left(string_agg(a ->> 'name', ', '), 1000) from jsonb_array_elements(task.in_flight) a
    where a -> 'effect' = 'true' or reason = 'crash_loop'
  );
begin
  task := noeta._log(task, 'StepAttemptAbandoned', jsonb_build_object(
    'baseline_seq', case when task.in_flight is null then task.seq else task.baseline_seq end,
    'in_flight', coalesce(task.in_flight, '[]'),
    'action', case when reason is null then 'redrive' else 'park' end,
    'reason', coalesce(reason, 'claim_lost')
  ));
  task.interrupted := false;
  task.in_flight := null;
  task.seals := task.seals + 1;

  return case reason
    when 'effect_in_flight' then noeta._park(
      task, reason, format('Interrupted during %s, which may or may not have taken effect.', names), now
    )
    when 'crash_loop' then noeta._park(
      task, reason,
      concat('Lost its worker three times without reaching a wait', ', the last during ' || names, '.'), now
    )
    else task
  end;
end
$$;

-- sql/recovery/_park.sql
-- Stops a task until a person speaks to it. One that is cancelled, or that nobody attends, ends instead.
create function noeta._park(task noeta._task, reason text, notice text, now timestamptz) returns noeta._task
language plpgsql as $$
begin
  task := noeta._log(task, 'core/notice', jsonb_build_object('origin', 'system', 'reason', reason, 'text', notice));

  if task.cancel_seq is not null then
    return noeta._end(task, jsonb_build_object(
      'outcome', 'cancelled', 'error', jsonb_build_object('code', 'cancelled', 'reason', reason, 'message', notice)
    ));
  elsif task.unattended then
    return noeta._end(task, jsonb_build_object(
      'outcome', 'failed', 'error', jsonb_build_object('code', 'needs_human', 'reason', reason, 'message', notice)
    ));
  end if;

  -- The holder did not withdraw these, so it may ask them again under the same ids.
  delete from noeta._request r where r.task_id = task.task_id and r.closed_seq is null;
  perform noeta._notify(noeta.request_channel(), task.task_id);

  task.stopped := reason;
  task.in_flight := null;
  task.seals := 0;
  return noeta._settle(noeta._drop_claim(noeta._wait(task, '{"on": "message", "only": true}')), now);
end
$$;

-- Conversations: an agent's log as people read it, and text that is still streaming

-- sql/conversations/transcript.sql
create function noeta.transcript(task_id text, after_seq bigint default 0)
returns table (seq bigint, role text, text text, data jsonb, at timestamptz)
-- Stable, so that it reads one moment: a reply is either live or in the log, never both or neither.
language plpgsql stable as $$
declare
  task noeta._task;
begin
  select t.* into task from noeta._task t where t.task_id = transcript.task_id;
  if not found then
    raise 'task %: no such task', left(task_id, 512) using errcode = 'NT001';
  end if;

  return query
  select e.seq, entry.role, entry.text, entry.data, e.at
  from noeta._event e, noeta._entries_for(e) with ordinality entry
  where e.task_id = task.task_id and e.seq > coalesce(after_seq, 0)
    and e.type in ('MessageAdded', 'ModelReplied', 'ToolFinished', 'TurnEnded', 'core/notice', 'Compacted', 'TaskEnded')
  order by e.seq, entry.ordinality;

  return query
  select null::bigint, 'live', string_agg(c.text, '' order by c.n), jsonb_build_object('activity', c.activity),
    null::timestamptz
  from noeta._chunk c
  where c.task_id = task.task_id and c.epoch = task.epoch
  group by c.activity
  having noeta._is_live(task, task.epoch, c.activity)
  order by c.activity;
end
$$;

comment on function noeta.transcript is
'An agent''s conversation after a seq of its log, in the order in which the model was shown it.

| `role` | `text` | `data` |
|---|---|---|
| `user` | the message | `origin`: `person`, `task`, `timer` or `system`; and the `sender` and `inbox_seq` of its item |
| `assistant` | the reply | `calls`, each `{"call_id", "name", "arguments"}`; `interrupted`, `model`, `usage` |
| `tool` | the result | `call_id`, `name`, and `outcome`: `ok`, `failed`, `denied`, `interrupted` or `unknown` |
| `notice` | for people; the model never sees it | `origin`, `reason` |
| `summary` | what the model is shown from here on, in place of older messages | `through`, the seq of the last of those |
| `turn_end` | why the turn failed | `outcome`: `answered`, `failed` or `interrupted`; `error`, `usage` |
| `task_end` | why the task failed | `outcome`, `result` or `error`, `usage` |
| `live` | all of the reply that is streaming now | `activity` |

A `live` row comes last and has no seq. To follow a conversation, call `watch`, and on each notification call this with
the last seq seen: append the rows that have a seq, and put the `live` row, or nothing, in the place of the last one.
Read every second or so as well: text that streams just as a watch begins may send no notification.';

-- sql/conversations/usage.sql
create function noeta.usage(task_id text) returns jsonb
language plpgsql stable as $$
begin
  if not exists (select from noeta._task t where t.task_id = usage.task_id) then
    raise 'task %: no such task', left(task_id, 512) using errcode = 'NT001';
  end if;
  return (
    with recursive tree as (
      select usage.task_id collate "C" as task_id
      union all
      select unnest(array(select c.task_id from noeta._task c where c.parent_id = tree.task_id)) from tree
    ),
    total as (
      select spent.key, sum(spent.value::numeric) as amount
      from tree,
        lateral (
          select e.data -> 'usage' as usage from noeta._event e
          where e.task_id = tree.task_id and e.type in ('ModelReplied', 'ModelFailed', 'UsageRecorded')
            and jsonb_typeof(e.data -> 'usage') = 'object'
          offset 0
        ) event,
        jsonb_each(event.usage) spent
      where jsonb_typeof(spent.value) = 'number'
      group by spent.key
    )
    select coalesce(jsonb_object_agg(total.key, total.amount), '{}') from total
  );
end
$$;

comment on function noeta.usage is
'What a task and all its descendants, live or ended, have spent on models so far: `requests`, `input_tokens`,
`output_tokens`, `cache_read_tokens` and `cache_write_tokens`.';

-- sql/conversations/stream.sql
create function noeta.stream(chunks jsonb) returns setof boolean
language plpgsql as $$
declare
  chunk jsonb;
  piece noeta._chunk;
  task noeta._task;
  now timestamptz := noeta._now();
begin
  chunks := noeta._batch('chunks', chunks);
  for i in 0 .. jsonb_array_length(chunks) - 1 loop
    piece.task_id := noeta._id(null, 'task_id', chunks -> i -> 'task_id');
    chunk := noeta._object(piece.task_id, 'a chunk', chunks -> i, '{task_id,epoch,activity,n,text,done}');
    piece.epoch := noeta._count(piece.task_id, 'epoch', chunk -> 'epoch');
    piece.activity := noeta._id(piece.task_id, 'activity', chunk -> 'activity');

    if noeta._field(piece.task_id, chunk, 'done', 'boolean') = 'true' then
      delete from noeta._chunk c
      where c.task_id = piece.task_id and c.epoch = piece.epoch and c.activity = piece.activity;
      return next true;
      continue;
    end if;

    piece.n := noeta._count(piece.task_id, 'n', chunk -> 'n');
    piece.text := noeta._payload(
      piece.task_id, 'a chunk', noeta._field(piece.task_id, chunk, 'text', 'string', true)
    ) #>> '{}';
    -- No lock, so no delivery holds text up. A chunk that slips in as its claim ends is never read: see _is_live.
    select t.* into task from noeta._task t where t.task_id = piece.task_id;
    if not noeta._is_live(task, piece.epoch, piece.activity) then
      return next false;
      continue;
    end if;
    insert into noeta._chunk select piece.* on conflict do nothing;
    if task.watched_until > now then
      perform noeta._notify(noeta._task_channel(task.task_id), task.task_id);
    end if;
    return next true;
  end loop;
end
$$;

comment on function noeta.stream is
'Adds to the live text of activities in flight, which `transcript` shows and the log never has. `chunks` is a JSON array
of `{"task_id", "epoch", "activity", "n", "text"}`, where `n` counts an activity''s chunks from 1, so that sending one
twice is harmless. Returns a row for each, in order: false if that claim or activity is over. Watchers are notified.

The text vanishes with the append that finishes its activity, or with the claim. `{"task_id", "epoch", "activity",
"done": true}` then frees its storage, which `sweep` otherwise does.';

-- sql/conversations/_entries_for.sql
-- What one event of an agent's log adds to its transcript.
create function noeta._entries_for(event noeta._event) returns table (role text, text text, data jsonb)
language plpgsql stable as $$
declare
  taken noeta._inbox;
begin
  -- Any handler may log these types, in any shape.
  if jsonb_typeof(event.data) <> 'object' then
    return;
  end if;

  case event.type
  when 'MessageAdded' then
    role := 'user';
    if event.data -> 'inbox_seq' = '0' then
      select
        e.data ->> 'input', jsonb_build_object('origin', case when e.data ? 'parent_id' then 'task' else 'person' end)
      into text, data
      from noeta._event e where e.task_id = event.task_id and e.seq = 1;
    elsif event.data ->> 'inbox_seq' ~ '^[0-9]{1,18}$' then
      select i.* into taken from noeta._inbox i
      where i.task_id = event.task_id and i.seq = (event.data ->> 'inbox_seq')::bigint;
      text := coalesce(taken.item ->> 'message', taken.item ->> 'text');
      data := jsonb_build_object('inbox_seq', taken.seq, 'sender', taken.sender, 'origin', case
        when taken.item ->> 'type' = 'TimerFired' then 'timer'
        when taken.sender ->> 'task_id' = event.task_id then 'system'
        when taken.sender ? 'task_id' then 'task'
        else 'person'
      end);
    else
      text := event.data ->> 'text';
      data := '{"origin": "system"}';
    end if;

  when 'ModelReplied' then
    role := 'assistant';
    select
      coalesce(string_agg(part ->> 'text', '') filter (where part ->> 'type' = 'text'), ''),
      jsonb_build_object(
        'calls', coalesce(jsonb_agg(part - '{type,provider}'::text[]) filter (where part ->> 'type' = 'call'), '[]'),
        'interrupted', event.data ? 'interrupted', 'model', event.data -> 'model', 'usage', event.data -> 'usage'
      )
    into text, data
    from jsonb_path_query(event.data, '$.parts[*]') part;

  when 'ToolFinished' then
    role := 'tool';
    text := event.data ->> 'content';
    data := event.data - 'content';

  when 'core/notice' then
    role := 'notice';
    text := event.data ->> 'text';
    data := jsonb_build_object('origin', event.data -> 'origin', 'reason', event.data -> 'reason');

  when 'Compacted' then
    role := 'summary';
    text := event.data ->> 'summary';
    data := jsonb_build_object('through', event.data -> 'through');

  when 'TurnEnded' then
    role := 'turn_end';
    text := event.data #>> '{error,message}';
    data := event.data;

  else
    -- Recovery ends an unattended or cancelled task with no worker there to close its calls.
    return query
    with reply as (
      select e.seq, e.data from noeta._event e
      where e.task_id = event.task_id and e.type = 'ModelReplied' order by e.seq desc limit 1
    )
    select
      'tool', 'The task ended before this call had a result.',
      jsonb_build_object('call_id', call -> 'call_id', 'name', call -> 'name', 'outcome', 'unknown')
    from reply, jsonb_path_query(reply.data, '$.parts[*] ? (@.type == "call")') call
    where not exists (
      select from noeta._event e
      where e.task_id = event.task_id and e.seq > reply.seq and e.type = 'ToolFinished'
        and e.data -> 'call_id' = call -> 'call_id'
    );
    role := 'task_end';
    text := event.data #>> '{error,message}';
    data := event.data;
  end case;
  return next;
end
$$;

-- sql/conversations/_is_live.sql
-- Whether an activity of this epoch is in flight, and so whether its live text counts.
create function noeta._is_live(task noeta._task, epoch bigint, activity text) returns boolean
language sql stable as $$
  select coalesce(
    task.epoch = _is_live.epoch and task.holder is not null
      and task.in_flight @> jsonb_build_array(jsonb_build_object('id', activity)),
    false
  )
$$;

-- sql/conversations/_drop_dead_text.sql
-- Deletes live text whose activity is over, for up to this many activities.
create function noeta._drop_dead_text(max_activities int) returns void
language plpgsql as $$
declare
  dead noeta._chunk;
begin
  for dead in
    select c.* from noeta._chunk c
    where c.n = (
        select min(first.n) from noeta._chunk first
        where first.task_id = c.task_id and first.epoch = c.epoch and first.activity = c.activity
      )
      and not exists (
        select from noeta._task t where t.task_id = c.task_id and noeta._is_live(t, c.epoch, c.activity) offset 0
      )
    limit max_activities
    for update skip locked
  loop
    delete from noeta._chunk c where c.task_id = dead.task_id and c.epoch = dead.epoch and c.activity = dead.activity;
  end loop;
end
$$;

-- Feeds

-- sql/feeds/_channel.sql
-- A channel's name has room for 63 bytes and an id for 512, so the id is hashed. A collision is only a spare hint.
create function noeta._channel(feed text, id text) returns text
language sql immutable as $$
  select 'noeta_' || feed || '_' || pg_catalog.to_hex(pg_catalog.hashtextextended(id collate "C", 0))
$$;

-- sql/feeds/queue_channel.sql
create function noeta.queue_channel(queue text default 'default') returns text
language sql immutable as $$
  select noeta._channel('queue', queue)
$$;

comment on function noeta.queue_channel is
'The channel that is notified when a task of this queue becomes claimable (payload `ready`) or gets a due time
(payload `due`). One transaction sends each at most once, however many tasks it wakes.';

-- sql/feeds/worker_channel.sql
create function noeta.worker_channel(worker text) returns text
language sql immutable as $$
  select noeta._channel('worker', worker)
$$;

comment on function noeta.worker_channel is
'The channel that is notified, with the task''s id, when a task that this worker holds gets a delivery.';

-- sql/feeds/request_channel.sql
create function noeta.request_channel() returns text
language sql immutable as $$
  select 'noeta_requests'
$$;

comment on function noeta.request_channel is
'The channel that is notified, with the task''s id, when a request opens or closes, and when a task stops for a
person or is woken from that.';

-- sql/feeds/watch.sql
create function noeta.watch(task_id text, ttl interval default '5 min') returns text
language plpgsql as $$
declare
  task noeta._task;
  seconds float8 := date_part('epoch', ttl);
begin
  if (seconds > 0 and seconds <= date_part('epoch', interval '100 years')) is not true then
    raise 'task %: ttl must be longer than zero and at most 100 years, not %', task_id, ttl using errcode = '22023';
  end if;

  -- On the task's own row, so that an append either commits before this returns or sees the watch.
  update noeta._task t set watched_until = greatest(t.watched_until, noeta._now() + make_interval(secs => seconds))
  where t.task_id = watch.task_id
  returning t.* into task;
  if not found then
    raise 'task %: no such task', task_id using errcode = 'NT001';
  end if;

  -- A claim may have skipped the row while it was locked here.
  if task.status = 'ready' then
    perform noeta._announce(task);
  end if;
  return noeta._task_channel(task_id);
end
$$;

comment on function noeta.watch is
'Asks for a notification, with the task''s id, whenever its log or live text grows during the next `ttl`, and returns
the channel. Commit, `LISTEN`, then read `noeta.events`; call it again before `ttl` runs out. A task that nobody
watches sends nothing.';

-- sql/feeds/_task_channel.sql
create function noeta._task_channel(task_id text) returns text
language sql immutable as $$
  select noeta._channel('task', task_id)
$$;

-- sql/feeds/_notify.sql
-- Sends a hint at commit, unless noeta.notify is off. Postgres folds a transaction's equal notifications into one.
create function noeta._notify(channel text, payload text) returns void
language plpgsql as $$
begin
  if lower(coalesce(current_setting('noeta.notify', true), '')) not in ('off', 'false', 'no', '0') then
    perform pg_notify(channel, payload);
  end if;
end
$$;

-- sql/feeds/_announce.sql
-- Tells the queue's workers about a task that nobody holds, if it is ready or has a due time.
create function noeta._announce(task noeta._task) returns noeta._task
language plpgsql as $$
begin
  if task.holder is null and task.ready_at is not null then
    -- Not queue_channel, whose settings would be paid for on every wake.
    perform noeta._notify(
      noeta._channel('queue', task.queue), case task.status when 'ready' then 'ready' else 'due' end
    );
  end if;
  return task;
end
$$;

-- Who may do what

-- sql/access/grant_access.sql
create function noeta.grant_access(role name, access text) returns void
language plpgsql as $$
declare
  -- The views call _now.
  functions text[] := '{_now, schema_version, watch, transcript, usage, matches_wake, queue_channel, worker_channel,
    request_channel, next_due, check}'::text[];
begin
  if coalesce(access, '') not in ('reader', 'sender', 'approver', 'worker') then
    raise 'access must be reader, sender, approver or worker, not "%"', left(access, 100) using errcode = '22023';
  end if;
  if access <> 'reader' then
    functions := functions || '{start, start_many, say, signal, cancel, deliver, deliver_many}'::text[];
  end if;
  functions := functions || ('_as_' || access) || case access
    when 'approver' then '{answer, resume}'
    when 'worker' then '{claim, take, append, append_many, renew, stream, sweep}'
  end::text[];

  -- The installer's lock. Postgres fails the second of two transactions that change one object's rights.
  perform pg_advisory_xact_lock(x'6e6f6574612d7067'::bigint);
  execute format(
    'grant usage on schema noeta to %1$s; grant select on %2$s to %1$s; grant execute on function %3$s to %1$s',
    noeta._grantee(role),
    (
      select string_agg(c.oid::regclass::text, ', ') from pg_class c
      where c.relnamespace = 'noeta'::regnamespace and c.relkind = 'v' and not starts_with(c.relname, '_')
    ),
    (
      select string_agg(p.oid::regprocedure::text, ', ') from pg_proc p
      where p.proname = any(functions::name[]) and p.pronamespace = 'noeta'::regnamespace
    )
  );
end
$$;

comment on function noeta.grant_access is
'Lets a role, and its members, use the kernel. Grants add up, and outlast upgrades. Only the owner can call it, and only
the owner can touch a table.

| `access` | May |
|---|---|
| `reader` | read the views, transcripts and usage; `watch` and `check` |
| `sender` | that, and start, cancel and deliver to tasks; but send no `Answer` or `resume` by any route |
| `approver` | all that a sender may, and `answer` and `resume` |
| `worker` | all that a sender may, and claim, append, renew, stream and sweep |';

-- sql/access/revoke_access.sql
create function noeta.revoke_access(role name) returns void
language plpgsql as $$
begin
  perform pg_advisory_xact_lock(x'6e6f6574612d7067'::bigint); -- As in grant_access.
  execute format(
    'revoke all on all functions in schema noeta from %1$s; revoke all on all tables in schema noeta from %1$s;'
    ' revoke all on schema noeta from %1$s',
    noeta._grantee(role)
  );
end
$$;

comment on function noeta.revoke_access is
'Takes back all that this role has been given in schema `noeta`. What it has as a member of another role stays.';

-- sql/access/_grantee.sql
-- A role's name, quoted for a grant. "public" is no role, and the owner's own rights are not to be changed.
create function noeta._grantee(role name) returns text
language plpgsql stable as $$
begin
  if not exists (select from pg_roles r where r.rolname = role) then
    raise 'there is no role "%"', role using errcode = '22023';
  elsif role = current_user then
    raise 'role "%" owns the schema, and may do everything', role using errcode = '22023';
  end if;
  return quote_ident(role);
end
$$;

-- sql/access/_check_approver.sql
-- An Answer or a resume needs the same right by whatever function it is sent.
create function noeta._check_approver(task_id text, sender jsonb) returns void
language plpgsql stable as $$
begin
  if not has_function_privilege(
    (sender ->> 'role')::name, 'noeta.answer(text, text, text, boolean, jsonb, text)', 'execute'
  ) then
    raise 'task %: role % may not answer or resume it', task_id, sender ->> 'role'
      using errcode = '42501', hint = 'The owner can call noeta.grant_access(role, ''approver'').';
  end if;
end
$$;

-- sql/access/levels.sql
-- These do nothing. The right to call one records that a role has that level, in the place where Postgres itself keeps
-- it true through a role's renaming or removal, a dump and a restore. No migration may drop them.
create function noeta._as_reader() returns void language sql as '';
create function noeta._as_sender() returns void language sql as '';
create function noeta._as_approver() returns void language sql as '';
create function noeta._as_worker() returns void language sql as '';

-- sql/access/_renew_access.sql
-- Gives each role its levels again, so that they reach the functions and views that a migration has added or remade.
create function noeta._renew_access() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
  perform noeta.grant_access(r.rolname, substr(p.proname, 5))
  from pg_proc p, aclexplode(p.proacl) acl, pg_roles r
  where p.pronamespace = 'noeta'::regnamespace and starts_with(p.proname, '_as_')
    and r.oid = acl.grantee and r.oid <> p.proowner;
  return null;
end
$$;

-- sql/access/after_migration.sql
-- At the commit, and no sooner: what is granted while an extension's script runs counts as part of the extension, and
-- pg_dump would leave it out.
create constraint trigger _renew_access after insert on noeta._migration
deferrable initially deferred for each row execute function noeta._renew_access();

-- The promises, checked from outside the code that keeps them

-- sql/invariants/check.sql
create function noeta.check(root_id text default null) returns table (task_id text, invariant text, detail text)
-- Stable, so that it judges one moment, however busy the tasks are.
language plpgsql stable as $$
declare
  task noeta._task;
begin
  for task in select t.* from noeta._task t where $1 is null or t.root_id = $1 loop
    return query
    select task.task_id::text collate "default", broken.*
    from (
      select * from noeta._log_faults(task)
      union all
      select * from noeta._wake_faults(task)
      union all
      select * from noeta._tree_faults(task)
    ) broken;
  end loop;
end
$$;

comment on function noeta.check is
'Reads every task, or those of one root, and returns a row for each broken promise. It should return none. It works
from the logs and inboxes, takes no lock, and holds one snapshot for as long as it runs.

| `invariant` | Promise |
|---|---|
| `numbering` | the log and the inbox run from 1 to the task''s counters, with no gap |
| `taken_once` | each item is in the log once, unchanged and in order, or else is still unread |
| `epoch_order` | no event comes from an older epoch than the one before it |
| `no_silent_repeat` | an attempt that was lost with an effect in flight stopped the task, and no workflow began an effect again without a retry or an operator''s word |
| `one_wake` | a wait that was met has one `TaskWoken`, and no other has any |
| `no_lost_wake` | no task sleeps on an item that should wake it, on children that have all ended, or on a deadline, timer or start that nothing will fire |
| `cancel_cascades` | a live child of an ended or cancelled task is cancelled |
| `end_reported` | a live task has had `ChildEnded` from each child that has ended |';

-- sql/invariants/_log_faults.sql
-- What is wrong with the order of a task's log and inbox.
create function noeta._log_faults(task noeta._task) returns table (invariant text, detail text)
language plpgsql stable as $$
begin
  return query
  select 'numbering', format('its %s has %s entries, the last %s, but counts %s', c.what, c.entries, c.last, c.counter)
  from (
    select 'log', count(*), coalesce(max(e.seq), 0), task.seq from noeta._event e where e.task_id = task.task_id
    union all
    select 'inbox', count(*), coalesce(max(i.seq), 0), task.inbox_seq from noeta._inbox i where i.task_id = task.task_id
  ) c (what, entries, last, counter)
  where c.entries <> c.counter or c.last <> c.counter;

  return query
  with taken as (
    select items.item, row_number() over (order by e.seq, items.n) as place
    from noeta._event e, jsonb_array_elements(e.data -> 'items') with ordinality items (item, n)
    where e.task_id = task.task_id and e.type = 'InputTaken'
  )
  select 'taken_once', format('in the place of item %s, the log has another', taken.place) from taken
  where taken.item -> 'seq' <> to_jsonb(taken.place) or taken.item - '{seq,sender,wake}'::text[] is distinct from (
    select i.item from noeta._inbox i where i.task_id = task.task_id and i.seq = taken.place
  )
  union all
  select 'taken_once', format('%s items count as taken, and the log has %s', task.taken_seq, count(*)) from taken
  having count(*) <> task.taken_seq;

  return query
  select 'epoch_order', format('event %s is of epoch %s, after one of epoch %s', e.seq, e.epoch, e.before)
  from (
    select seq, epoch, lag(epoch) over (order by seq) as before from noeta._event where task_id = task.task_id
  ) e
  where e.epoch < e.before;

  return query
  select 'no_silent_repeat', format('event %s lost an effect, and went on', e.seq) from noeta._event e
  where e.task_id = task.task_id and e.type = 'StepAttemptAbandoned'
    and e.data -> 'in_flight' @> '[{"effect": true}]' and e.data ->> 'action' <> 'park'
  union all
  select 'no_silent_repeat', format('event %s begins the effect of event %s again', step.seq, step.earlier)
  from (
    select
      e.seq, e.type, lag(e.seq) over op as earlier,
      lag(e.data -> 'effect' = 'true' or (e.type = 'StepFinished' and not e.data ? 'retry_at')) over op as is_final
    from noeta._event e
    where e.task_id = task.task_id and e.type in ('StepStarted', 'StepFinished') and e.data -> 'op' is not null
    window op as (partition by e.data -> 'op' order by e.seq)
  ) step
  where step.type = 'StepStarted' and step.is_final and not exists (
    select from noeta._event e
    where e.task_id = task.task_id and e.seq between step.earlier and step.seq and e.type = 'InputTaken'
      and e.data -> 'items' @> '[{"resume": {"action": "retry"}}]'
  );
end
$$;

-- sql/invariants/_wake_faults.sql
-- What is wrong with how a task was woken, or is not. It goes by the log, not by what the row has noted of the wait.
create function noeta._wake_faults(task noeta._task) returns table (invariant text, detail text)
language plpgsql stable as $$
declare
  event record;
  wait jsonb;
  wait_seq bigint;
  stopped_at timestamptz;
  children_at bigint;
  taken bigint := 0;
  met_at bigint;
begin
  invariant := 'one_wake';
  for event in
    select e.seq, e.type, e.data, e.at from noeta._event e
    where e.task_id = task.task_id and e.type in ('Waiting', 'InputTaken', 'TaskWoken') order by e.seq
  loop
    if event.type = 'TaskWoken' then
      if event.data -> 'wait_seq' is distinct from to_jsonb(wait_seq) then
        detail := format('event %s closes a wait that is not open', event.seq);
        return next;
      elsif met_at is null and stopped_at is null and (children_at <= taken) is not true
        and not noeta._arms(wait) @> '[{"on": "group"}]' then
        detail := format('event %s closes a wait that nothing met', event.seq);
        return next;
      end if;
      wait := null;
      wait_seq := null;
      met_at := null;
      continue;
    end if;

    -- A TaskWoken follows at once on the InputTaken that meets its wait.
    exit when met_at is not null;
    if event.type = 'Waiting' then
      wait := event.data;
      wait_seq := event.seq;
      children_at := noeta._children_met_at(task.task_id, wait);
      select event.at into stopped_at from noeta._event e
      where e.task_id = task.task_id and e.seq = event.seq - 1 and wait = '{"on": "message", "only": true}'
        and e.type = 'core/notice' and e.data ->> 'origin' = 'system';
      continue;
    end if;

    taken := (event.data ->> 'through')::bigint;
    if wait is not null and stopped_at is null and (children_at <= taken or exists (
      select from jsonb_array_elements(event.data -> 'items') item where noeta._surely_meets(wait, item)
    )) then
      met_at := event.seq;
    end if;
  end loop;
  if met_at is not null then
    detail := format('event %s met the wait of event %s, and no TaskWoken followed', met_at, wait_seq);
    return next;
  end if;

  if task.status = 'waiting' and task.holder is null then
    return query select 'no_lost_wake', fault from noeta._sleep_faults(task, wait, stopped_at) fault;
  end if;
end
$$;

-- sql/invariants/_sleep_faults.sql
-- Why a task that waits, with no holder, should be awake or due. "wait" is null for one that has yet to start.
create function noeta._sleep_faults(task noeta._task, wait jsonb, stopped_at timestamptz) returns setof text
language plpgsql stable as $$
begin
  return query
  select format('it sleeps with item %s unread', min(i.seq)) from noeta._inbox i
  where i.task_id = task.task_id and i.seq > task.taken_seq and i.wake and case
    when wait is null then noeta._is_full_cancel(i.item)
    when stopped_at is not null then
      i.item ->> 'type' = 'Cancel' or (i.item ->> 'type' = 'Say' and i.at > stopped_at and not i.sender ? 'task_id')
    else wait -> 'only' is distinct from 'true' or noeta._surely_meets(wait, i.item)
  end
  having count(*) > 0
  union all
  select 'it sleeps on children that have all ended' from jsonb_array_elements(noeta._arms(wait)) arm
  where arm ->> 'on' in ('children', 'group') and not exists (
    select from noeta._task child
    where child.parent_id = task.task_id and child.outcome is null
      and arm -> 'ids' ? case arm ->> 'on' when 'group' then child.group_id else child.task_id end
  )
  union all
  select format('it is not due by %s', min(due.at)) from (
    select (arm ->> 'until')::timestamptz from jsonb_array_elements(noeta._arms(wait) || wait) arm
    union all
    select t.fire_at from noeta._timer t where t.task_id = task.task_id and noeta._arms(wait) @> '[{"on": "input"}]'
    union all
    select (e.data ->> 'start_at')::timestamptz from noeta._event e
    where e.task_id = task.task_id and e.seq = 1 and wait is null
  ) due (at)
  having noeta._readable(min(due.at)) < coalesce(task.ready_at, 'infinity');
end
$$;

-- sql/invariants/_tree_faults.sql
-- What is wrong between a task and its parent.
create function noeta._tree_faults(task noeta._task) returns table (invariant text, detail text)
language plpgsql stable as $$
declare
  parent noeta._task;
begin
  select t.* into parent from noeta._task t where t.task_id = task.parent_id;
  if not found then
    return;
  end if;

  if task.outcome is null and (parent.outcome is not null or parent.cancel_seq is not null) and not exists (
    select from noeta._inbox i where i.task_id = task.task_id and i.item @> '{"type": "Cancel", "turn_only": false}'
  ) then
    return query select 'cancel_cascades', format('its parent %s is over, and it has had no Cancel', parent.task_id);
  elsif task.outcome is not null and parent.outcome is null
    and noeta._first_seq(parent.task_id, 'child:' || task.task_id) is null then
    return query select 'end_reported', format('it has ended, and its parent %s has not been told', parent.task_id);
  end if;
end
$$;

-- sql/invariants/_children_met_at.sql
-- The inbox seq by which all the children that some part of a wait names had reported, if they have.
-- Groups are left out, since nothing says who belonged to one at an earlier time.
create function noeta._children_met_at(task_id text, wait jsonb) returns bigint
language sql stable as $$
  select min(reports.last)
  from jsonb_array_elements(noeta._arms(wait)) arm, lateral (
    select max(seq) as last
    from jsonb_array_elements_text(arm -> 'ids') id, noeta._first_seq(task_id, 'child:' || id) seq
    having count(seq) = count(*)
  ) reports
  where arm ->> 'on' = 'children' and jsonb_typeof(arm -> 'ids') = 'array'
$$;

-- sql/invariants/_surely_meets.sql
-- Whether an item meets a wait whatever else has happened. One child's end may not, and a quiet item meets no input.
create function noeta._surely_meets(wait jsonb, item jsonb) returns boolean
language sql stable as $$
  select exists (
    select from jsonb_array_elements(noeta._arms(wait) || jsonb_build_object('until', wait -> 'until')) arm
    where noeta.matches_wake(arm, item) and case arm ->> 'on'
      when 'input' then item -> 'wake' is distinct from 'false'
      else item ->> 'type' <> 'ChildEnded'
    end
  )
$$;

-- Retention

-- sql/retention/prune.sql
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

-- sql/retention/_ended_tree.sql
-- The ids of a root and all its descendants, or null unless every one of them had ended by then.
create function noeta._ended_tree(root text, cutoff timestamptz) returns text[]
language plpgsql as $$
declare
  level text[];
  tree text[];
  over boolean;
begin
  select array_agg(t.task_id), bool_and(t.ended_at <= cutoff is true) into level, over
  from noeta._task t where t.task_id = root and t.parent_id is null;
  while level is not null loop
    if not over then
      return null;
    end if;
    tree := tree || level;
    select array_agg(t.task_id), bool_and(t.ended_at <= cutoff is true) into level, over
    from noeta._task t where t.parent_id = any(level);
  end loop;
  return tree;
end
$$;

-- sql/retention/autovacuum.sql
-- Each claim walks the dead index entries of the tasks before it, until a vacuum. By default that would come only once
-- a fifth of the rows were dead, however many of them merely wait, and might then leave the indexes alone.
alter table noeta._task set (
  autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 2000, autovacuum_vacuum_cost_delay = 0,
  vacuum_index_cleanup = on
);

-- Rows come and go in these.
alter table noeta._request set (autovacuum_vacuum_scale_factor = 0.02);
alter table noeta._timer set (autovacuum_vacuum_scale_factor = 0.02);
alter table noeta._snapshot set (autovacuum_vacuum_scale_factor = 0.02, toast.autovacuum_vacuum_scale_factor = 0.02);
alter table noeta._chunk set (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000);

-- These only grow, until they are pruned. Small, regular vacuums freeze them, so that no huge one has to.
alter table noeta._event set (autovacuum_vacuum_scale_factor = 0.05, autovacuum_vacuum_insert_scale_factor = 0.05);
alter table noeta._inbox set (autovacuum_vacuum_scale_factor = 0.05, autovacuum_vacuum_insert_scale_factor = 0.05);

-- Views, and the settings that the functions run under

-- sql/views.sql
create view noeta.tasks as
select
  t.task_id, t.kind, t.queue, t.status, t.outcome,
  case when t.status = 'ended' then
    (select nullif(e.data -> 'result', 'null') from noeta._event e where e.task_id = t.task_id and e.seq = t.seq)
  end as result,
  case when t.status = 'ended' then
    (select nullif(e.data -> 'error', 'null') from noeta._event e where e.task_id = t.task_id and e.seq = t.seq)
  end as error,
  (select e.data from noeta._event e where e.task_id = t.task_id and e.seq = t.wait_seq) as wait,
  t.stopped,
  case when t.stopped is not null then
    (select e.data ->> 'text' from noeta._event e where e.task_id = t.task_id and e.seq = t.wait_seq - 1)
  end as notice,
  t.unattended, t.parent_id, t.root_id, t.holder, t.epoch,
  case when t.holder is not null then
    greatest(
      t.lease_until, (select r.lease_until from noeta._renewal r where r.task_id = t.task_id and r.epoch = t.epoch)
    )
  end as lease_until,
  case when t.status <> 'running' then t.ready_at end as ready_at,
  t.seq, t.inbox_seq, t.inbox_read_seq, t.labels,
  (select nullif(e.data -> 'input', 'null') from noeta._event e where e.task_id = t.task_id and e.seq = 1) as input,
  t.group_id, t.depth::int as depth, t.cancel_seq is not null as cancelled, t.created_at, t.ended_at,
  t.priority::int as priority, t.concurrency_key
from noeta._task t;

comment on view noeta.tasks is
'Every task. `status` is `ready`, `running`, `waiting` or `ended`, and `outcome` is `completed`, `failed` or
`cancelled`. `wait` is the wait that no `TaskWoken` has closed yet. `stopped` and `notice` say why a task needs a
person. `ready_at` is when it became ready or, while it waits, when it falls due.
A root task''s `root_id` is its own id.';

create view noeta.events as
select e.task_id, e.seq, e.type, e.data, e.epoch, e.at
from noeta._event e;

comment on view noeta.events is
'Every task''s log, numbered from 1 with no gaps. The kernel writes these types:

| `type` | `data` |
|---|---|
| `TaskCreated` | `kind`, `input`, `queue`, the options given, and a child''s `parent_id` |
| `InputTaken` | `items`, and `through`, the inbox seq of the last |
| `Waiting` | the wait |
| `TaskWoken` | `wait_seq`, the `Waiting` that it closes, and `inbox_seq`, where that was met |
| `StepAttemptAbandoned` | `baseline_seq`, `in_flight`, `action` (`redrive` or `park`), `reason` (`claim_lost`, `effect_in_flight` or `crash_loop`) |
| `core/notice` | `origin` (`system`), `reason`, `text` |
| `core/sent` | nothing. It marks an append that had `after_seq`, and children or deliveries, but no events |
| `core/timer` | `name`, `at`, `text` |
| `TaskEnded` | `outcome`, `result` or `error`, `usage` |';

create view noeta.inbox as
select
  i.task_id, i.seq, i.item, i.dedupe_key, i.wake,
  i.seq <= (select t.taken_seq from noeta._task t where t.task_id = i.task_id) as taken,
  i.sender, i.at
from noeta._inbox i;

comment on view noeta.inbox is
'Every task''s inbox, numbered from 1 with no gaps. An item is `taken` once it is in the log. `sender` has the database
`role` that sent it and, if a task did, that `task_id`.';

create view noeta.requests as
select r.task_id, t.root_id, r.request_id, r.kind, r.detail, r.until, r.opened_at
from noeta._request r
inner join noeta._task t on r.task_id = t.task_id
where r.closed_seq is null and coalesce(r.until, 'infinity') > noeta._now();

comment on view noeta.requests is
'The open requests: `kind` is `approval` or `question`. One stays open until it is answered, its `until` passes, a later
wait leaves it out, or its task stops, is cancelled or ends.';

create view noeta.timers as
select t.task_id, t.name, t.fire_at, t.text
from noeta._timer t;

comment on view noeta.timers is 'The named timers that have not fired yet.';

create view noeta.queues as
select
  t.queue,
  count(*) filter (where t.status = 'ready') as ready,
  count(*) filter (where t.status = 'running') as running,
  count(*) filter (where t.status = 'waiting') as waiting,
  count(*) filter (where t.stopped is not null) as stopped,
  count(*) filter (where t.outcome = 'completed') as completed,
  count(*) filter (where t.outcome = 'failed') as failed,
  count(*) filter (where t.outcome = 'cancelled') as cancelled,
  count(distinct t.holder) as holders,
  min(t.ready_at) filter (where t.status = 'ready') as oldest_ready_at,
  min(t.ready_at) filter (where t.status = 'waiting') as next_due_at
from noeta._task t
group by t.queue;

comment on view noeta.queues is
'Each queue''s tasks by state, how many workers hold one, since when the oldest has been ready, and when the next wait
falls due. `stopped` tasks are among the `waiting`. It reads every task''s row, so poll it by the minute.';

-- sql/settings.sql
-- Every public function runs as the schema's owner, on a search path that no caller can change. The private ones
-- inherit both, and can be called by nobody else.
--
-- The kernel reaches each row through an index, and PL/pgSQL keeps a plan for the life of a connection. A plan made
-- while the tables were nearly empty would scan them, and go on scanning when they hold millions.
--
-- Every migration ends with this file.
do $$
declare
  entry_point regprocedure;
  is_pure boolean;
  revocation text;
  -- What the installer found before it began. The rights on those are the owner's own doing, and stay.
  existing oid[] := coalesce(nullif(current_setting('noeta.existing', true), ''), '{}');
begin
  for entry_point, is_pure in
    select p.oid, p.proname = 'matches_wake' or p.proname like '%\_channel' from pg_catalog.pg_proc p
    where p.pronamespace = 'noeta'::regnamespace and p.proname not like '\_%'
  loop
    execute format('alter function %s security definer set search_path = pg_catalog, pg_temp', entry_point);
    continue when is_pure;
    execute format(
      'alter function %s set plan_cache_mode = force_generic_plan'
      ' set enable_seqscan = off set enable_bitmapscan = off set jit = off',
      entry_point
    );
  end loop;

  -- Postgres gives functions and types to everyone, and a database's default privileges may give away more.
  for revocation in
    select distinct format(
      'revoke all on %s from %s', object.name, case acl.grantee when 0 then 'public' else acl.grantee::regrole::text end
    )
    from (
      select p.oid, 'function ' || p.oid::regprocedure, p.proowner, coalesce(p.proacl, acldefault('f', p.proowner))
      from pg_catalog.pg_proc p where p.pronamespace = 'noeta'::regnamespace
      union all
      select c.oid, 'table ' || c.oid::regclass, c.relowner, c.relacl
      from pg_catalog.pg_class c where c.relnamespace = 'noeta'::regnamespace
      union all
      select t.oid, 'type ' || t.oid::regtype, t.typowner, coalesce(t.typacl, acldefault('T', t.typowner))
      from pg_catalog.pg_type t where t.typnamespace = 'noeta'::regnamespace and t.typtype = 'c'
      union all
      select n.oid, 'schema noeta', n.nspowner, n.nspacl from pg_catalog.pg_namespace n where n.nspname = 'noeta'
    ) object (oid, name, owner, acl), aclexplode(object.acl) acl
    where acl.grantee <> object.owner and object.oid <> all(existing)
  loop
    execute revocation;
  end loop;
end
$$;
