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

-- A part of a queue's ready tasks, which one probe of an index finds in order: those of one kind, within a range of
-- priorities, that became ready no earlier than "since".
create type noeta._line as (kind text, highest smallint, lowest smallint, since timestamptz);

-- One row a task. Whatever can be large (input, wait, result) is in the log, so no update copies it. Rules do not work
-- on this row, but on storage/_state.sql.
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

  -- The lowest protocol that a worker must speak to claim it.
  protocol smallint not null default 1,
  -- Interrupted activities that nobody has settled: see _settle_doubt.
  in_doubt jsonb,
  -- The seq of its last TaskRestarted, or of TaskCreated. No holder reads further back.
  log_from bigint not null default 1,
  -- Its inbox takes no more messages or signals.
  closed boolean not null default false,

  -- Whose it is. The share is a hash of the tenant, and 0 for a task that has none.
  tenant text collate "C",
  share bigint not null default 0,
  context jsonb,

  -- It keeps its place under its concurrency key from its first claim to its end. Meanwhile it needs no turn, so its
  -- lane is 0, and "held_lane" has the real one.
  holds boolean not null default false,
  held_lane bigint,
  unique_key text collate "C",
  -- In seconds, and when they are up. That is null once the task is cancelled or has ended.
  timeout float8,
  timeout_at timestamptz,
  -- See _touch. It is null for a task that has done nothing since 0.1.0.
  active_at timestamptz,
  -- The seq of a fork's TaskForked. The events before it are copies, which have cost this task nothing.
  forked_seq bigint
) with (fillfactor = 85);

-- A task is in at most one of these two, and one that waits without a due time is in neither.
create index _task_next on noeta._task (queue, kind, share, lane, priority desc, ready_at) where status = 'ready';
create index _task_clock on noeta._task (queue, kind, coalesce(lease_until, ready_at))
where status <> 'ready' and coalesce(lease_until, ready_at) is not null;

create index _task_lanes on noeta._task (lane, queue) where status = 'ready' and concurrency_key is not null;
create index _task_holding on noeta._task (lane) where lane <> 0 and holder is not null;
create index _task_ended on noeta._task (ended_at) where parent_id is null and ended_at is not null;
create index _task_stopped on noeta._task (task_id) where stopped is not null;
create index _task_children on noeta._task (parent_id, group_id) where parent_id is not null;
create index _task_asking on noeta._task (root_id) where parent_id is not null and has_requests and outcome is null;
create index _task_keeping on noeta._task (held_lane) where held_lane is not null;
create index _task_timeout on noeta._task (queue, timeout_at) where timeout_at is not null;
create index _task_active on noeta._task (coalesce(active_at, ended_at, created_at));
create index _task_tenant on noeta._task (tenant, coalesce(active_at, ended_at, created_at)) where tenant is not null;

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

-- The activities of a task that has many in flight: see _track.
create table noeta._activity (
  task_id text collate "C" not null,
  id text collate "C" not null,
  place bigint not null,
  activity jsonb not null,
  primary key (task_id, id)
);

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
  thinking boolean,
  primary key (task_id, epoch, activity, n)
);

-- Where the claims of these kinds begin to look, while dead index entries are in the way: see _move_floor.
create table noeta._floor (
  queue text collate "C" not null,
  kinds_hash bigint not null,
  at timestamptz not null,
  survey_at timestamptz not null,
  due_since timestamptz not null,
  lines noeta._line[] not null,
  primary key (queue, kinds_hash, at)
);

-- What a task has published.
create table noeta._published (
  task_id text collate "C" primary key,
  data jsonb not null
);

-- The restarts whose past prune has yet to drop.
create table noeta._restarted (
  seq bigint not null,
  at timestamptz not null,
  task_id text collate "C" not null,
  primary key (task_id, seq)
);

create index _restarted_at on noeta._restarted (at);

-- The workers that can adopt a task, each for as long as it goes on claiming. It has tried every misfit from before
-- "tried_before". These times are the machine's, and not those of _now.
create table noeta._worker (
  queue text collate "C" not null,
  code text collate "C" not null,
  kinds text[] not null,
  speaks smallint not null,
  since timestamptz not null,
  until timestamptz not null,
  tried_before timestamptz not null,
  primary key (queue, code)
);

-- A task whose log did not fit the code of these workers. It is up for adoption while it has this epoch: see _pass_on.
create table noeta._misfit (
  task_id text collate "C" primary key,
  queue text collate "C" not null,
  at timestamptz not null,
  epoch bigint not null,
  tried text[] not null
);

create index _misfit_at on noeta._misfit (queue, at);

-- Any role can LISTEN, so the channels that carry tasks' ids have this in their names. For a week after an upgrade from
-- 0.1.0, listeners that were already there are told on the old ones too.
create table noeta._secret (secret text not null, old_names_until timestamptz);
insert into noeta._secret (secret) values (gen_random_uuid());

-- A migration notes here who could call a function that it makes anew. It is empty again after the commit.
create table noeta._granted (function_name name not null, grantee oid not null);
