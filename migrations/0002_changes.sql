-- step: bare
alter table noeta._task
add column protocol smallint not null default 1, add column in_doubt jsonb,
add column log_from bigint not null default 1, add column closed boolean not null default false,
add column tenant text collate "C", add column share bigint not null default 0, add column context jsonb,
add column holds boolean not null default false, add column held_lane bigint, add column unique_key text collate "C",
add column timeout float8, add column timeout_at timestamptz, add column active_at timestamptz,
add column forked_seq bigint;

-- step: bare
alter table noeta._chunk add column thinking boolean;

-- step: index
create index _task_asking on noeta._task (root_id) where parent_id is not null and has_requests and outcome is null;

-- step: index
create index _task_keeping on noeta._task (held_lane) where held_lane is not null;

-- step: index
create index _task_timeout on noeta._task (queue, timeout_at) where timeout_at is not null;

-- step: index
create index _task_active on noeta._task (coalesce(active_at, ended_at, created_at));

-- step: index
create index _task_tenant on noeta._task (tenant, coalesce(active_at, ended_at, created_at)) where tenant is not null;

-- step: index
create index _task_next on noeta._task (queue, kind, share, lane, priority desc, ready_at) where status = 'ready';

-- step: index
create index _task_clock on noeta._task (queue, kind, coalesce(lease_until, ready_at))
where status <> 'ready' and coalesce(lease_until, ready_at) is not null;

-- step
create type noeta._line as (kind text, highest smallint, lowest smallint, since timestamptz);

create table noeta._activity (
  task_id text collate "C" not null,
  id text collate "C" not null,
  place bigint not null,
  activity jsonb not null,
  primary key (task_id, id)
);

create table noeta._floor (
  queue text collate "C" not null,
  kinds_hash bigint not null,
  at timestamptz not null,
  survey_at timestamptz not null,
  due_since timestamptz not null,
  lines noeta._line[] not null,
  primary key (queue, kinds_hash, at)
);

create table noeta._published (
  task_id text collate "C" primary key,
  data jsonb not null
);

create table noeta._restarted (
  seq bigint not null,
  at timestamptz not null,
  task_id text collate "C" not null,
  primary key (task_id, seq)
);

create index _restarted_at on noeta._restarted (at);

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

create table noeta._misfit (
  task_id text collate "C" primary key,
  queue text collate "C" not null,
  at timestamptz not null,
  epoch bigint not null,
  tried text[] not null
);

create index _misfit_at on noeta._misfit (queue, at);
insert into noeta._misfit (task_id, queue, at, epoch, tried)
select t.task_id, t.queue, now(), t.epoch, '{}' from noeta._task t where t.stopped = 'code_changed';

create table noeta._secret (secret text not null, old_names_until timestamptz);
insert into noeta._secret (secret, old_names_until)
select gen_random_uuid(), case
  when exists (select from noeta._task) or (select min(applied_at) from noeta._migration) < now() - interval '1 min'
  then now() + interval '7 days'
end;

-- These functions gain arguments, so they are made anew. At the commit, _renew_access gives their rights back.
create table noeta._granted (function_name name not null, grantee oid not null);
insert into noeta._granted (function_name, grantee)
select p.proname, acl.grantee from pg_proc p, aclexplode(p.proacl) acl
where p.pronamespace = 'noeta'::regnamespace and p.proname in ('claim', 'next_due', 'resume', 'cancel', 'prune')
  and acl.grantee <> p.proowner;

drop function
  noeta.claim(text, text, int, interval, text[]), noeta.next_due(text, text[]), noeta.resume(text, text, jsonb, text),
  noeta.cancel(text, text, boolean, text), noeta._ended_tree(text, timestamptz), noeta.prune(interval, int);

-- Above this line, write by hand. Below it, `make migration` writes from sql/.

-- sql/tenants/tables.sql
-- The roles that see one tenant, whatever they set.
create table noeta._binding (
  role regrole primary key,
  tenant text collate "C" not null
);

-- sql/conversations/tables.sql
-- The parts of a log that rewinds have forgotten. They do not overlap, and each is followed by its TaskRewound.
create table noeta._forgotten (
  first_seq bigint not null,
  last_seq bigint not null,
  task_id text collate "C" not null,
  primary key (task_id, last_seq)
);

-- sql/tenants/_scope.sql
-- The one tenant that the caller sees, or null for all. Views and _state filter by it, and so does every rule that goes
-- through _state.
create or replace function noeta._scope() returns text
language plpgsql stable parallel restricted as $$
declare
  asked text := nullif(current_setting('noeta.tenant', true), '');
  bound text;
begin
  if not exists (select from noeta._binding) then
    return asked;
  end if;
  bound := noeta._bound_tenant();
  if bound <> asked then
    raise 'this role is bound to tenant %, so it cannot set another', bound using errcode = '42501';
  end if;
  return coalesce(bound, asked);
end
$$;

-- sql/storage/_state.sql
-- A task as the rules see it. This view's row is their type, and reading it is the one way to load one; _save is the
-- one way to write one. So how a task is stored can change without them. tables.sql says what the fields mean.
--
-- It has only the tasks of the caller's tenant, so to every rule another tenant's does not exist.
--
-- A new field goes last, here and in _save. A test fails if a change to some field would not be saved.
create or replace view noeta._state as
select
  t.ctid as place,                    -- Where the row is, which holds for as long as it is locked and not yet saved.
  null::noeta._entry[] as new_events, -- Gathers the events that _save will write.
  null::jsonb as inputs,              -- The items that _take has just handed to its holder.
  t.task_id, t.kind, t.queue, t.status, t.outcome, t.stopped, t.unattended, t.labels, t.created_at, t.ended_at,
  t.ready_at,
  t.lane, t.priority, t.concurrency_limit, t.concurrency_key,
  t.root_id, t.parent_id, t.group_id, t.depth, t.has_children,
  t.holder, t.epoch, t.lease_until, t.kept, t.kept_lost, t.protocol,
  t.interrupted, t.seals, t.in_flight, t.in_doubt, t.baseline_seq,
  t.seq, t.snapshot_seq, t.watched_until,
  t.inbox_seq, t.taken_seq, t.handed_seq, t.inbox_read_seq, t.cancel_seq, t.interrupt_seq,
  t.wait_seq, t.wait_only, t.idle, t.deadline, t.blockers, t.met_seq, t.woken, t.timer_at, t.has_requests,
  t.log_from, t.closed,
  t.tenant, t.share, t.context, t.holds, t.held_lane, t.unique_key, t.timeout, t.timeout_at, t.active_at,
  t.forked_seq
from noeta._task t
where case when (select noeta._scope()) is null then true else t.tenant = (select noeta._scope()) end;

-- sql/storage/_lock_rows.sql
-- Locks tasks in the lock order. An impatient caller never waits, and gets false if a row was busy.
create or replace function noeta._lock_rows(task_ids text[], patient boolean) returns boolean
language plpgsql as $$
declare
  locked bigint;
begin
  if patient then
    perform from noeta._state t where t.task_id = any(task_ids) order by t.depth, t.task_id for no key update;
    return true;
  end if;

  perform from noeta._task t where t.task_id = any(task_ids) for no key update skip locked;
  get diagnostics locked = row_count;
  return locked = cardinality(task_ids)
    or locked = (select count(*) from noeta._task t where t.task_id = any(task_ids));
end
$$;

-- sql/storage/_lock.sql
-- Locks the tasks, and the tasks in "trees" with all their live descendants, in the lock order.
-- It goes down a level at a time, since a task's children are only known for certain once it is locked.
create or replace function noeta._lock(task_ids text[], trees text[], patient boolean) returns boolean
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

-- sql/storage/_load.sql
-- Locks tasks and returns them, in the order given, with a null for each that is missing or, for an impatient caller,
-- busy. A patient caller with more than one has been through _lock.
create or replace function noeta._load(task_ids text[], patient boolean) returns noeta._state[]
language plpgsql as $$
declare
  task noeta._state;
begin
  if not patient then
    return array(
      select (select t from noeta._state t where t.task_id = id for no key update skip locked) from unnest(task_ids) id
    );
  elsif cardinality(task_ids) > 1 then
    return array(
      select (select t from noeta._state t where t.task_id = id for no key update) from unnest(task_ids) id
    );
  end if;
  select t.* into task from noeta._state t where t.task_id = task_ids[1] for no key update;
  return array[task];
end
$$;

-- sql/storage/_save.sql
-- Writes locked tasks and their new events, in one statement each, and tells those who watch them.
create or replace function noeta._save(tasks noeta._state[]) returns void
language plpgsql as $$
declare
  now timestamptz := noeta._now();
  saved bigint;
  task noeta._state;
  logged boolean := false;
begin
  -- By place, which leaves the planner no join to get wrong while the table is still small.
  update noeta._task t set (
    task_id, kind, queue, status, outcome, stopped, unattended, labels, created_at, ended_at, ready_at,
    lane, priority, concurrency_limit, concurrency_key,
    root_id, parent_id, group_id, depth, has_children,
    holder, epoch, lease_until, kept, kept_lost, protocol,
    interrupted, seals, in_flight, in_doubt, baseline_seq,
    seq, snapshot_seq, watched_until,
    inbox_seq, taken_seq, handed_seq, inbox_read_seq, cancel_seq, interrupt_seq,
    wait_seq, wait_only, idle, deadline, blockers, met_seq, woken, timer_at, has_requests,
    log_from, closed,
    tenant, share, context, holds, held_lane, unique_key, timeout, timeout_at, active_at,
    forked_seq
  ) = (
    s.task_id, s.kind, s.queue, s.status, s.outcome, s.stopped, s.unattended, s.labels, s.created_at, s.ended_at,
    s.ready_at,
    s.lane, s.priority, s.concurrency_limit, s.concurrency_key,
    s.root_id, s.parent_id, s.group_id, s.depth, s.has_children,
    s.holder, s.epoch, s.lease_until, s.kept, s.kept_lost, s.protocol,
    s.interrupted, s.seals, s.in_flight, s.in_doubt, s.baseline_seq,
    s.seq, s.snapshot_seq, s.watched_until,
    s.inbox_seq, s.taken_seq, s.handed_seq, s.inbox_read_seq, s.cancel_seq, s.interrupt_seq,
    s.wait_seq, s.wait_only, s.idle, s.deadline, s.blockers, s.met_seq, s.woken, s.timer_at, s.has_requests,
    s.log_from, s.closed,
    s.tenant, s.share, s.context, s.holds, s.held_lane, s.unique_key, s.timeout, s.timeout_at, s.active_at,
    s.forked_seq
  )
  from unnest(tasks) s where t.ctid = s.place;
  get diagnostics saved = row_count;
  if saved <> cardinality(tasks) then
    raise 'task %: it, or another in this call, was to be saved twice', tasks[1].task_id using errcode = '22023';
  end if;

  foreach task in array tasks loop
    continue when task.new_events is null;
    logged := true;
    if task.watched_until > now then
      perform noeta._tell('task', task.task_id, task.task_id);
    end if;
  end loop;

  if logged then
    insert into noeta._event (task_id, seq, type, data, epoch, at, bytes)
    select t.task_id, e.seq, e.type, e.data, t.epoch, now, octet_length(e.data::text)
    from unnest(tasks) t, unnest(t.new_events) e;
  end if;
end
$$;

-- sql/core/_iso.sql
-- A time as the log holds it: in UTC, so that no record depends on the time zone of whoever wrote it.
create or replace function noeta._iso(at timestamptz) returns text
language sql stable as $$
  select (to_jsonb(at at time zone 'UTC') #>> '{}') || '+00:00'
$$;

-- sql/checks/_time.sql
-- Returns the time in a JSON value, or null. It must have an offset: no session's time zone may change its meaning.
create or replace function noeta._time(task_id text, what text, value jsonb) returns timestamptz
language plpgsql stable as $$
declare
  written text := value #>> '{}';
begin
  if written !~* $re$^\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d{1,9})?)? ?(Z|[+-]\d\d(:?\d\d){0,2})\Z$re$ then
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

-- sql/checks/_is_printable.sql
-- Whether JSON from outside can safely be turned into text, as measuring it takes. The eight bytes of 1e131071 print as
-- 131,072, and so do those of 0e-16383, nearly. This counts such digits without printing them.
create or replace function noeta._is_printable(value jsonb) returns boolean
language plpgsql immutable as $$
begin
  if value is null or pg_column_size(value) < 512 and pg_column_compression(value) is null
    or not value @? 'strict $.** ? (@.type() == "number" && (@.abs() < 1e-20 || @.abs() >= 1e20))' then
    return true;
  end if;
  return not value @? 'strict $.** ? (@ >= 1e1000 || @ <= -1e1000)' and (
    select sum(scale(n::numeric) + length(trunc(n::numeric)::text)) <= 32 * 1024 * 1024
    from jsonb_path_query(value, 'strict $.** ? (@.type() == "number")') n
  );
end
$$;

-- sql/checks/_printable.sql
-- Returns JSON from outside, before anything has printed a part of it.
create or replace function noeta._printable(task_id text, value jsonb) returns jsonb
language plpgsql immutable as $$
begin
  if not noeta._is_printable(value) then
    raise 'task %: the call has a number of more than 1000 digits, or its numbers come to over 32 MiB',
      coalesce(left(task_id, 512), '(none)') using errcode = '54000';
  end if;
  return value;
end
$$;

-- sql/checks/_protocol.sql
-- Returns the "protocol" of a patch, or of a worker's options. Without one, it is the first.
create or replace function noeta._protocol(task_id text, object jsonb) returns smallint
language plpgsql immutable as $$
declare
  protocol bigint := noeta._count(task_id, 'protocol', coalesce(nullif(object -> 'protocol', 'null'), '1'));
begin
  if protocol not between 1 and 32767 then
    raise 'task %: protocol must be from 1 to 32767, not %', task_id, protocol using errcode = '22023';
  end if;
  return protocol::smallint;
end
$$;

-- sql/checks/_trim.sql
-- Returns a text without what cannot be seen at its ends: spaces of any width, line breaks and byte order marks.
create or replace function noeta._trim(value text) returns text
language plpgsql immutable as $$
declare
  unseen constant text := e'[\t-\r \\u00a0\\u2000-\\u200b\\u202f\\u3000\\ufeff]+';
begin
  return regexp_replace(value, '^' || unseen || '|' || unseen || '$', '', 'g');
end
$$;

-- sql/checks/_is_blank.sql
-- Whether a message has only white space, as Unicode has it. Providers refuse one, so it joins no conversation.
create or replace function noeta._is_blank(value text) returns boolean
language sql immutable as $$
  select value !~ e'[^\t-\r\\u001c-\\u0020\\u0085\\u00a0\\u1680\\u2000-\\u200a\\u2028\\u2029\\u202f\\u205f\\u3000]'
$$;

-- sql/checks/_casefold.sql
-- Returns a form in which texts are equal if they differ only in case, or in how their accents are composed.
-- lower() follows the locale, which may know only ASCII, and no collation that knows more is on every server.
create or replace function noeta._casefold(value text) returns text
language plpgsql immutable as $$
declare
  -- Unicode 14's case folding, for the letters that do not decompose. Each run is {first, last, step, shift}: every
  -- step-th code point from first to last is moved by shift.
  runs constant int[] := '{
    {181,181,1,775}, {198,198,1,32}, {208,208,1,32}, {216,216,1,32}, {222,222,1,32}, {272,272,1,1}, {294,294,1,1},
    {306,306,1,1}, {319,321,2,1}, {330,330,1,1}, {338,338,1,1}, {358,358,1,1}, {383,383,1,-268}, {385,385,1,210},
    {386,388,2,1}, {390,390,1,206}, {391,391,1,1}, {393,394,1,205}, {395,395,1,1}, {398,398,1,79}, {399,399,1,202},
    {400,400,1,203}, {401,401,1,1}, {403,403,1,205}, {404,404,1,207}, {406,406,1,211}, {407,407,1,209}, {408,408,1,1},
    {412,412,1,211}, {413,413,1,213}, {415,415,1,214}, {418,420,2,1}, {422,422,1,218}, {423,423,1,1}, {425,425,1,218},
    {428,428,1,1}, {430,430,1,218}, {433,434,1,217}, {435,437,2,1}, {439,439,1,219}, {440,440,1,1}, {444,444,1,1},
    {452,452,1,2}, {453,453,1,1}, {455,455,1,2}, {456,456,1,1}, {458,458,1,2}, {459,459,1,1}, {484,484,1,1},
    {497,497,1,2}, {498,498,1,1}, {502,502,1,-97}, {503,503,1,-56}, {540,540,1,1}, {544,544,1,-130}, {546,548,2,1},
    {570,570,1,10795}, {571,571,1,1}, {573,573,1,-163}, {574,574,1,10792}, {577,577,1,1}, {579,579,1,-195},
    {580,580,1,69}, {581,581,1,71}, {582,590,2,1}, {837,837,1,116}, {880,882,2,1}, {886,886,1,1}, {895,895,1,116},
    {913,929,1,32}, {931,937,1,32}, {962,962,1,1}, {975,975,1,8}, {976,976,1,-30}, {977,977,1,-25}, {981,981,1,-15},
    {982,982,1,-22}, {984,1006,2,1}, {1008,1008,1,-54}, {1009,1009,1,-48}, {1012,1012,1,-60}, {1013,1013,1,-64},
    {1015,1015,1,1}, {1017,1017,1,-7}, {1018,1018,1,1}, {1021,1023,1,-130}, {1026,1028,2,80}, {1029,1030,1,80},
    {1032,1035,1,80}, {1039,1039,1,80}, {1040,1048,1,32}, {1050,1071,1,32}, {1120,1140,2,1}, {1144,1152,2,1},
    {1162,1214,2,1}, {1216,1216,1,15}, {1219,1229,2,1}, {1236,1236,1,1}, {1240,1240,1,1}, {1248,1248,1,1},
    {1256,1256,1,1}, {1270,1270,1,1}, {1274,1326,2,1}, {1329,1366,1,48}, {4256,4293,1,7264}, {4295,4295,1,7264},
    {4301,4301,1,7264}, {5112,5117,1,-8}, {7296,7296,1,-6222}, {7297,7297,1,-6221}, {7298,7298,1,-6212},
    {7299,7300,1,-6210}, {7301,7301,1,-6211}, {7302,7302,1,-6204}, {7303,7303,1,-6180}, {7304,7304,1,35267},
    {7312,7354,1,-3008}, {7357,7359,1,-3008}, {7930,7934,2,1}, {8498,8498,1,28}, {8544,8559,1,16}, {8579,8579,1,1},
    {9398,9423,1,26}, {11264,11311,1,48}, {11360,11360,1,1}, {11362,11362,1,-10743}, {11363,11363,1,-3814},
    {11364,11364,1,-10727}, {11367,11371,2,1}, {11373,11373,1,-10780}, {11374,11374,1,-10749}, {11375,11375,1,-10783},
    {11376,11376,1,-10782}, {11378,11378,1,1}, {11381,11381,1,1}, {11390,11391,1,-10815}, {11392,11490,2,1},
    {11499,11501,2,1}, {11506,11506,1,1}, {42560,42604,2,1}, {42624,42650,2,1}, {42786,42798,2,1}, {42802,42862,2,1},
    {42873,42875,2,1}, {42877,42877,1,-35332}, {42878,42886,2,1}, {42891,42891,1,1}, {42893,42893,1,-42280},
    {42896,42898,2,1}, {42902,42920,2,1}, {42922,42922,1,-42308}, {42923,42923,1,-42319}, {42924,42924,1,-42315},
    {42925,42925,1,-42305}, {42926,42926,1,-42308}, {42928,42928,1,-42258}, {42929,42929,1,-42282},
    {42930,42930,1,-42261}, {42931,42931,1,928}, {42932,42946,2,1}, {42948,42948,1,-48}, {42949,42949,1,-42307},
    {42950,42950,1,-35384}, {42951,42953,2,1}, {42960,42960,1,1}, {42966,42968,2,1}, {42997,42997,1,1},
    {43888,43967,1,-38864}, {65313,65338,1,32}, {66560,66599,1,40}, {66736,66771,1,40}, {66928,66938,1,39},
    {66940,66954,1,39}, {66956,66962,1,39}, {66964,66965,1,39}, {68736,68786,1,64}, {71840,71871,1,32},
    {93760,93791,1,32}, {125184,125217,1,34}
  }'::int[];
  capitals text;
  smalls text;
begin
  if octet_length(value) = length(value) or getdatabaseencoding() <> 'UTF8' then
    return lower(value collate "C");
  end if;
  value := normalize(value, nfd);
  select string_agg(letter, ''), string_agg(chr(ascii(letter) + runs[n][4]), '') into capitals, smalls
  from string_to_table(value, null) letter, generate_subscripts(runs, 1) n
  where ascii(letter) between runs[n][1] and runs[n][2] and (ascii(letter) - runs[n][1]) % runs[n][3] = 0;
  value := lower(translate(value, coalesce(capitals, ''), coalesce(smalls, '')) collate "C");

  -- German's sharp s is SS in capitals. Turkish has an i with a dot and one without, and I could be either.
  value := replace(replace(value, chr(223), 'ss'), chr(7838), 'ss');
  return replace(replace(value, 'i' || chr(775), 'i'), chr(305), 'i');
end
$$;

-- sql/checks/_check_signal_name.sql
-- Refuses a signal whose name has picked up padding, such as the \r of a Windows file, and so would never be received.
-- Names are never changed. One that the task has waited for passes, however it looks.
create or replace function noeta._check_signal_name(task_id text, name text) returns void
language plpgsql stable as $$
declare
  meant text := noeta._trim(name);
  awaited jsonb;
begin
  if meant = name or not exists (
    select from noeta._task t where t.task_id = _check_signal_name.task_id and t.status <> 'ended'
  ) then
    return;
  end if;

  select coalesce(jsonb_agg(id), '[]') into awaited
  from noeta._event e, jsonb_path_query(e.data, 'strict $.** ? (@.on == "signal").ids[*]', silent => true) id
  where e.task_id = _check_signal_name.task_id and e.type = 'Waiting';

  -- Spaces alone may be part of a name that the task has yet to wait for.
  if not awaited ? name and (awaited ? meant or meant <> btrim(name)) then
    raise 'task %: the signal''s name, %, has a space, a line break or another unseen character at one end',
      task_id, to_jsonb(name) using errcode = '22023', hint = format('Send it as %s.', to_jsonb(meant));
  end if;
end
$$;

-- sql/tasks/start.sql
create or replace function noeta.start(
  kind text, input jsonb default null, task_id text default null, queue text default 'default',
  options jsonb default '{}'
) returns text
language plpgsql as $$
begin
  return noeta._create_task(
    noeta._printable(task_id, noeta._object(
      coalesce(task_id, '(new)'), 'options', coalesce(nullif(options, 'null'), '{}'),
      '{start_at,unattended,labels,priority,concurrency,timeout,unique_key,tenant,context,history}'
    ) || jsonb_build_object('kind', kind, 'input', input, 'task_id', task_id, 'queue', queue)),
    null::noeta._state, null::noeta._state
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
| `concurrency` | `{"key", "limit", "hold"}`: it is claimed only while fewer than `limit` tasks with this key are, in all queues. With `hold`, it keeps its place through waits, until it ends. Children do not inherit it |
| `timeout` | the seconds, from its start or `start_at`, after which it is cancelled with the reason `timeout` |
| `unique_key` | while a task of this tenant and kind with this key is open to deliveries and not cancelled, its id is returned, and it cannot end before the caller commits. If it then ends without reading a later signal or message, this start happens after all, and those go to the new task |
| `tenant` | whose it is; by default `current_tenant()`. Children, detached tasks and forks inherit it |
| `context` | a JSON object of up to 8 KiB for the task''s code, inherited in the same way |
| `history` | the conversation so far, which the task''s input then follows |

A `history` is an array of `{"role": "user", "text"}`, `{"role": "assistant", "text", "calls"}` and `{"role": "tool",
"call_id", "text", "outcome"}`. Each call is `{"call_id", "name", "arguments"}`, and `content` may stand for `text`. It
must begin with a user''s message, and each call must have one result, directly after its reply. The calls are given new
ids. The rows of a `transcript` can be given as they are, but their files and thinking are left behind.';

-- sql/tasks/start_many.sql
create or replace function noeta.start_many(tasks jsonb) returns setof text
language plpgsql as $$
declare
  task jsonb;
  id text;
begin
  tasks := noeta._printable(null, noeta._batch('tasks', tasks));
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

-- sql/tasks/_create_task.sql
-- Creates a task, and returns its id. One that exists is left as it is. "starter" is the task that starts it, if one
-- does, and "parent" is the same unless it is detached.
create or replace function noeta._create_task(spec jsonb, parent noeta._state, starter noeta._state) returns text
language plpgsql as $$
declare
  now timestamptz := noeta._now();
  task noeta._state;
  existing noeta._state;
  id text := coalesce(noeta._id(starter.task_id, 'task_id', spec -> 'task_id', false), noeta._new_id());
  -- Errors name the task whose call this is.
  named text := coalesce(starter.task_id, spec ->> 'task_id', '(new)');
  labels jsonb := coalesce(noeta._field(named, spec, 'labels', 'object'), '{}');
  created jsonb;
  history jsonb[];
begin
  task.share := 0;
  if starter.tenant is not null or starter.context is not null or spec ?| '{tenant,context}'
    or (starter.task_id is null and noeta._scope() is not null) then
    task := noeta._tenant_of(task, named, spec, starter);
  end if;
  task.task_id := id;
  task.kind := noeta._id(named, 'kind', spec -> 'kind');
  task.queue := coalesce(noeta._id(named, 'queue', spec -> 'queue', false), starter.queue, 'default');
  task.group_id := noeta._id(named, 'group', spec -> 'group', false);
  task.unattended := (noeta._field(named, spec, 'unattended', 'boolean')::boolean or parent.unattended) is true;
  task.priority := coalesce(parent.priority, 0);
  if spec ?| '{priority,concurrency,timeout,unique_key}' then
    task := noeta._schedule(task, named, spec);
  end if;
  task.ready_at := now;
  if spec ? 'start_at' then
    task.ready_at := greatest(now, noeta._time(named, 'start_at', spec -> 'start_at'));
  end if;
  task.status := case when task.ready_at > now then 'waiting' else 'ready' end;

  if task.timeout is not null then
    task := noeta._arm_timeout(task);
  end if;
  if labels <> '{}' then
    labels := noeta._labels(named, labels);
  end if;
  if task.tenant is not null or task.context is not null then
    spec := spec || jsonb_build_object('tenant', task.tenant, 'context', task.context);
  end if;
  if spec ? 'history' then
    history := noeta._read_history(named, coalesce(noeta._field(named, spec, 'history', 'array'), '[]'));
  end if;
  created := noeta._payload(named, 'the input', jsonb_build_object(
    'kind', task.kind, 'input', spec -> 'input', 'queue', task.queue
  ) || (spec - '{task_id,kind,input,queue,history}'::text[]));
  if parent.task_id is not null then
    created := created || jsonb_build_object('parent_id', parent.task_id);
  elsif starter.task_id is not null then
    created := created || jsonb_build_object('started_by', starter.task_id);
  end if;

  if task.unique_key is not null then
    -- A start that is repeated after its task gave the key up is still only a repeat.
    if exists (select from noeta._task t where t.task_id = id) and not exists (
      select from noeta._unique u
      where u.tenant = coalesce(task.tenant, '') and u.kind = task.kind and u.key = task.unique_key and u.task_id = id
    ) then
      task.unique_key := null;
    else
      existing.task_id := noeta._take_key(task, spec);
      if existing.task_id is not null then
        return existing.task_id;
      end if;
    end if;
  end if;

  -- Until start_at the task waits for nothing else: wait_only, with no wait for an item to meet.
  with inserted as (
    insert into noeta._task as t (
      task_id, kind, queue, status, unattended, labels, created_at, ready_at, wait_only, seq,
      root_id, parent_id, group_id, depth,
      priority, lane, concurrency_key, concurrency_limit,
      tenant, share, context, holds, unique_key, timeout, timeout_at, active_at
    ) values (
      id, task.kind, task.queue, task.status, task.unattended, labels, now, task.ready_at, task.ready_at > now, 1,
      coalesce(parent.root_id, id), parent.task_id, task.group_id, coalesce(parent.depth + 1, 0),
      task.priority, coalesce(task.lane, 0), task.concurrency_key, task.concurrency_limit,
      task.tenant, task.share, task.context, task.holds is true, task.unique_key, task.timeout, task.timeout_at, now
    )
    on conflict do nothing
    returning t.task_id
  ),
  -- Not the main statement, whose table would be locked first. A migration counts on _task coming before _event.
  logged as (
    insert into noeta._event (task_id, seq, type, data, epoch, at, bytes)
    select inserted.task_id, 1, 'TaskCreated', created, 0, now, octet_length(created::text) from inserted
  )
  select inserted.task_id into existing.task_id from inserted;

  if found then
    if labels <> '{}' then
      task.active_at := now;
      perform noeta._relabel(task, labels);
    end if;
    if history is not null then
      perform noeta._import(id, history);
    end if;
    perform noeta._announce(task);
    return id;
  end if;

  if task.unique_key is not null then
    perform noeta._free_key(task);
  end if;
  select t.* into existing from noeta._state t where t.task_id = id;
  if not found or (existing.tenant is distinct from task.tenant and coalesce(task.tenant, starter.task_id) is not null)
  then
    raise 'task %: the id % is taken', named, id using errcode = '22023';
  elsif existing.kind <> task.kind then
    raise 'task %: it exists with kind %, not %', id, existing.kind, task.kind using errcode = '22023';
  elsif parent.task_id is not null and existing.parent_id is distinct from parent.task_id then
    raise 'task %: cannot create child %: another task has that id', parent.task_id, id using errcode = '22023';
  end if;
  return id;
end
$$;

-- sql/tasks/_end.sql
-- Logs TaskEnded and drops what the task was waiting for. After saving it, the caller must call _report_ends.
create or replace function noeta._end(task noeta._state, ending jsonb) returns noeta._state
language plpgsql as $$
declare
  seqs bigint[];
  unread jsonb := '{}'::jsonb;
begin
  ending := noeta._object(task.task_id, 'end', ending, '{outcome,result,error,usage,if_drained,unread,fault}');
  if coalesce(ending ->> 'outcome', '') not in ('completed', 'failed', 'cancelled') then
    raise 'task %: outcome must be completed, failed or cancelled', task.task_id using errcode = '22023';
  end if;

  if ending ? 'fault' then
    perform noeta._count(task.task_id, 'each number in fault', n), noeta._field(task.task_id, fault, 'handled', 'array')
    from noeta._object(task.task_id, 'fault', ending -> 'fault', '{calls,ops,handled}') fault, jsonb_array_elements(
      jsonb_build_array(fault -> 'calls') || coalesce(noeta._field(task.task_id, fault, 'ops', 'array'), '[]')
    ) n;
  end if;

  -- An item that an earlier holder took counts as unread until this one has been handed it.
  if ending ? 'if_drained' then
    if noeta._field(task.task_id, ending, 'if_drained', 'boolean') = 'true' and exists (
      select from noeta._inbox i where i.task_id = task.task_id and i.seq > task.handed_seq and i.wake
    ) then
      raise 'task %: it has unread input', task.task_id using errcode = 'NT005', hint = 'Call noeta.take first.';
    end if;
  end if;

  -- What it never took, and what its holder says that it had no use for.
  if task.inbox_seq > task.taken_seq or ending ? 'unread' then
    seqs := array(
      select i.seq from noeta._inbox i
      where i.task_id = task.task_id and i.item ->> 'type' in ('External', 'Say') and not i.item ? 'resume'
        and i.seq = any(array(
          select generate_series(task.taken_seq + 1, task.inbox_seq)
          union all
          select noeta._count(task.task_id, 'each seq in unread', given)
          from jsonb_array_elements(noeta._field(task.task_id, ending, 'unread', 'array')) given
        ))
      order by i.seq
    );
  end if;
  if task.unique_key is not null then
    unread := jsonb_strip_nulls(jsonb_build_object('handed_over', noeta._hand_over(task, seqs)));
    seqs := seqs[:cardinality(seqs) - coalesce(jsonb_array_length(unread #> '{handed_over,seqs}'), 0)];
  end if;
  if seqs <> '{}' then
    select unread || jsonb_build_object('unread', jsonb_build_object('count', cardinality(seqs), 'items', jsonb_agg(
      jsonb_strip_nulls(jsonb_build_object('seq', i.seq, 'type', i.item -> 'type', 'name', i.item -> 'name'))
      order by i.seq
    )))
    into unread from noeta._inbox i where i.task_id = task.task_id and i.seq = any(seqs[:100]);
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
    || '{"usage": null}' || (ending - '{if_drained,unread}'::text[]);
  task := noeta._log(
    noeta._close_wait(task), 'TaskEnded', noeta._payload(task.task_id, 'the result or error', ending) || unread
  );
  task.status := 'ended';
  task.ended_at := noeta._now();
  task.outcome := ending ->> 'outcome';
  task.stopped := null;
  task.holder := null;
  task.lease_until := null;
  task.ready_at := null;
  task.timer_at := null;
  task.timeout_at := null;
  task.lane := coalesce(task.held_lane, task.lane);
  task.held_lane := null;
  return noeta._land(noeta._touch(task, task.ended_at));
end
$$;

-- sql/tasks/_restart.sql
-- Begins a held task's log afresh, with a new input. Its inbox and its live children stay.
create or replace function noeta._restart(task noeta._state, restart jsonb) returns noeta._state
language plpgsql as $$
declare
  id text := task.task_id;
  unread jsonb := coalesce(noeta._field(id, restart, 'unread', 'object'), '{}');
begin
  restart := noeta._object(id, 'restart', restart, '{input,unread}');
  perform noeta._count(id, 'each first seq in unread', u -> 0), noeta._count(id, 'each last seq in unread', u -> 1)
  from jsonb_each(unread) each (name, u);
  if task.cancel_seq is not null then
    raise 'task %: it is cancelled, so it cannot restart', id using errcode = 'NT007';
  elsif task.closed or task.in_doubt is not null then
    raise 'task %: it cannot restart with %', id,
      case when task.closed then 'its inbox closed' else 'an activity in doubt' end using errcode = '22023';
  end if;

  if task.snapshot_seq is not null then
    delete from noeta._snapshot s where s.task_id = id;
    task.snapshot_seq := null;
  end if;
  if task.timer_at is not null then
    delete from noeta._timer t where t.task_id = id;
    task.timer_at := null;
  end if;
  if task.has_requests then
    perform noeta._close_requests(task);
    delete from noeta._request r where r.task_id = id;
    task.has_requests := false;
  end if;

  task := noeta._log(noeta._land(noeta._give_up_wait(task)), 'TaskRestarted', noeta._payload(
    id, 'the input', jsonb_build_object(
      'input', restart -> 'input', 'unread', unread, 'through', task.taken_seq, 'concurrency', task.concurrency_key,
      'tenant', task.tenant, 'context', task.context
    )
  ));
  task.log_from := task.seq;
  task.inbox_read_seq := task.handed_seq;
  task.status := 'running';
  task.seals := 0;
  task.protocol := greatest(task.protocol, 2);
  insert into noeta._restarted (task_id, seq, at) values (id, task.seq, noeta._now());
  return noeta._touch(task, noeta._now());
end
$$;

-- sql/tasks/label.sql
create or replace function noeta.label(task_id text, labels jsonb) returns jsonb
language plpgsql as $$
declare
  task noeta._state := (noeta._load(array[task_id], patient => true))[1];
begin
  if task.task_id is null then
    raise 'task %: no such task', left(task_id, 512) using errcode = 'NT001';
  end if;
  labels := noeta._printable(task_id, jsonb_build_object('labels', labels));
  task := noeta._relabel(task, task.labels || noeta._field(task_id, labels, 'labels', 'object', true));
  perform noeta._save(array[task]);
  return task.labels;
end
$$;

comment on function noeta.label is
'Merges a JSON object into the labels of a task, alive or ended, and returns them all. It neither wakes the task nor
adds to its log.';

-- sql/tasks/_publish.sql
-- Merges values into those that a task shows. They are not on its row, which every wake would then copy.
create or replace function noeta._publish(task_id text, given jsonb) returns void
language plpgsql as $$
declare
  bytes int;
begin
  insert into noeta._published as p (task_id, data) values (task_id, noeta._payload(task_id, 'publish', given))
  on conflict on constraint _published_pkey do update set data = p.data || excluded.data
  where p.data <> p.data || excluded.data
  returning octet_length(p.data::text) into bytes;
  if bytes > 64 * 1024 then
    raise 'task %: what it publishes is % bytes, over the limit of 64 KiB', task_id, bytes using errcode = '54000';
  end if;
end
$$;

-- sql/inbox/say.sql
create or replace function noeta.say(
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

comment on function noeta.say(text, text, text, text, boolean, boolean) is
'Sends a task a message, and returns its inbox seq. With `timing => ''now''` an agent reads it at its next step; with
`next_turn`, after the turn that it is in. The other arguments are those of `deliver`.';

-- This has no defaults. With them, a call of five or six untyped arguments would fit both this and the first.
create or replace function noeta.say(
  task_id text, message text, attachments jsonb, timing text, dedupe_key text, wake boolean, missing_ok boolean
) returns bigint
language plpgsql as $$
begin
  return noeta._send(
    task_id, jsonb_build_object('type', 'Say', 'message', message, 'when', timing, 'attachments', attachments),
    dedupe_key, wake, missing_ok
  );
end
$$;

comment on function noeta.say(text, text, jsonb, text, text, boolean, boolean) is
'With `attachments`, the message has files, and its text may be blank. Give one reference that `attach` returned for
this task, or an array of up to 100. A literal needs the cast `::jsonb`.';

create or replace function noeta.say(task_id text, message text, attachments jsonb, timing text default 'next_turn') returns bigint
language plpgsql as $$
begin
  return noeta.say(task_id, message, attachments, timing, null, true, false);
end
$$;

comment on function noeta.say(text, text, jsonb, text) is
'This is the short form of that. To give `dedupe_key`, `wake` or `missing_ok`, give all seven arguments.';

-- sql/inbox/answer.sql
create or replace function noeta.answer(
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

- An approval takes `decision`, `allow` or `deny`, and optionally `always`, and a reason as `data`. To edit a tool''s
  call, allow it with the `data` `{"arguments": {...}}`.
- A question takes `data`: `{"answers": {"<id>": {"selected": ["<label>"], "other": "<text>"}}}`, with every question
  answered. A plain JSON string answers a single question, and selects the option that has that label, if one does.
  The item''s `answers` field holds the full form either way. A single question whose detail has `"free": true` also
  takes any other JSON but null.

The item records the database role as its `sender`. An application that answers for its users names them in
`on_behalf_of`, which is recorded as given.

A request that is unknown, withdrawn or past its deadline raises `NT006`, and an answer that does not fit raises
`22023`. Neither uses up the request.';

-- sql/inbox/cancel.sql
create or replace function noeta.cancel(
  task_id text, reason text default null, turn_only boolean default false, dedupe_key text default null,
  on_behalf_of text default null
) returns bigint
language plpgsql as $$
declare
  seq bigint := noeta._send(
    task_id,
    jsonb_build_object('type', 'Cancel', 'reason', reason, 'turn_only', turn_only, 'on_behalf_of', on_behalf_of),
    dedupe_key, true, true
  );
begin
  if seq is null and not exists (select from noeta._state t where t.task_id = cancel.task_id) then
    raise 'task %: no such task', left(task_id, 512) using errcode = 'NT001';
  end if;
  return seq;
end
$$;

comment on function noeta.cancel is
'Cancels a task and all its live descendants, closes their requests, and returns the inbox seq, or null if the task has
ended. From the commit on, none of them can create a child, and no approval starts an effect; each cleans up and ends.
Once the task has read that cancel, a second one ends its clean-up, though not that of its descendants.
With `turn_only`, it only asks this one task to stop what it is doing now. `dedupe_key` is as for `deliver`, and
`on_behalf_of` as for `answer`.';

-- sql/inbox/resume.sql
create or replace function noeta.resume(
  task_id text, action text default 'retry', data jsonb default null, dedupe_key text default null,
  activity text default null, after_seq bigint default null, on_behalf_of text default null
) returns bigint
language plpgsql as $$
begin
  return noeta._send(
    task_id,
    jsonb_build_object(
      'type', 'Say',
      'message', case action when 'result' then 'Go on with the result supplied.' else 'Try again.' end,
      'resume', jsonb_build_object('action', action, 'data', data, 'activity', activity, 'after_seq', after_seq),
      'on_behalf_of', on_behalf_of
    ),
    dedupe_key, true, false
  );
end
$$;

comment on function noeta.resume is
'Wakes a stopped task with an operator''s choice, and returns the inbox seq: `retry` runs the interrupted activity
again, and `result` takes `data` as its result. The item is a `Say` with `"resume": {"action", "data"}`. A task that is
not stopped raises `22023`, so two operators cannot both order a retry. `dedupe_key` is as for `deliver`, and
`on_behalf_of` as for `answer`.

`activity` is the name or id of the one to settle, among those in the task''s `in_doubt`. Without it, `retry` settles
them all, and `result` raises `22023` if there are several. The kernel adds the ids to the item''s `resume`, as
`settles`. The task stays stopped until the last is settled.

`after_seq` is the task''s `seq` as the operator saw it. If the task has gone on and stopped again since, the resume
raises `NT004`, so that a choice about one stop cannot settle the next.';

-- sql/inbox/deliver.sql
create or replace function noeta.deliver(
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
| `Say` | `message`, `when`, `resume`, `attachments`; with `resume`, `on_behalf_of` | anyone |
| `External` | `name`, `data` | anyone |
| `Answer` | `request_id`, `decision`, `always`, `data`, `on_behalf_of`; the kernel adds `answers` for a question | a person |
| `Cancel` | `reason`, `turn_only`, `on_behalf_of`, and a `turn` as for `stop_turn`; the kernel adds `again` to one that ends a clean-up | a person, a parent |
| `ChildEnded` | `child_id`, `group`, `status`, `result` or `error`, `usage` | the kernel only |
| `TimerFired` | `name` (null for a deadline), `text`, `fire_at` | the kernel only |

- A repeated `dedupe_key` changes nothing and returns the first seq, even after the task has ended. Keys that begin
  with `answer:`, `child:` or `timer:` are the kernel''s.
- With `wake => false` the item stays unread until something else wakes the task. An `Answer` or `Cancel` always wakes.
- Each of a `Say`''s `attachments` must be a file of the receiver, or of the task that sends it, which then shares it.
- An unknown task raises `NT001` and an ended one `NT002`; with `missing_ok` the result is null instead.
- The task''s row stays locked until the transaction ends, so keep that short. To send many items in one
  transaction, use `deliver_many`: Postgres slows down with each update of the same row before a commit.';

-- sql/inbox/deliver_many.sql
create or replace function noeta.deliver_many(deliveries jsonb) returns table (task_id text, seq bigint, repeated boolean)
language plpgsql as $$
declare
  made bigint[];
  made_seqs bigint[];
  places bigint[];
  rest jsonb;
  seqs bigint[];
begin
  deliveries := noeta._batch('deliveries', deliveries);
  perform noeta._lock(
    array_agg(d ->> 'task_id'),
    array_agg(d ->> 'task_id')
      filter (where d #> '{item,type}' = '"Cancel"' and not d @> '{"item": {"turn_only": true}}'),
    patient => true
  )
  from jsonb_array_elements(deliveries) d where jsonb_typeof(d -> 'task_id') = 'string';

  select array_agg(plain.n), array_agg(plain.seq) into made, made_seqs from noeta._deliver_plain(deliveries) plain;
  if coalesce(cardinality(made), 0) < jsonb_array_length(deliveries) then
    select left_out.places, left_out.elements into places, rest from noeta._all_but(deliveries, made) left_out;
    seqs := noeta._deliver(noeta._check_deliveries(noeta._printable(null, rest), null));
  end if;

  return query
  select deliveries -> (done.n::int - 1) ->> 'task_id', abs(done.seq), coalesce(done.seq < 0, false)
  from unnest(made || places, made_seqs || seqs) done (n, seq) order by done.n;
end
$$;

comment on function noeta.deliver_many is
'Makes many deliveries, all or none: a JSON array of `{"task_id", "item", "dedupe_key", "wake", "missing_ok"}`, each as
for `deliver`. Returns a row for each, in order; `repeated` says that its key had been used. It locks the tasks in the
kernel''s own order, so two batches cannot deadlock.';

-- sql/inbox/offer.sql
create or replace function noeta.offer(deliveries jsonb) returns table (n bigint, seq bigint)
language plpgsql as $$
begin
  return query select * from noeta._deliver_plain(noeta._batch('deliveries', deliveries));
end
$$;

comment on function noeta.offer is
'Makes those of some deliveries that it can make at once, and returns the place of each in the array, from 1, with its
inbox seq. The array is as for `deliver_many`. It never waits for a lock, raises for no delivery, and may pass over any:
send those with `deliver`. It lets a client that serves unrelated callers share one commit among their signals.';

-- sql/inbox/_send.sql
-- One delivery from an application: checks it, and returns the inbox seq.
create or replace function noeta._send(task_id text, item jsonb, dedupe_key text, wake boolean, missing_ok boolean) returns bigint
language plpgsql as $$
declare
  seq bigint;
  delivery noeta._delivery;
begin
  if item -> 'type' = '"External"' then
    select made.seq into seq from noeta._deliver_plain(jsonb_build_array(
      jsonb_build_object('task_id', task_id, 'item', item, 'dedupe_key', dedupe_key, 'wake', wake)
    )) made;
    if found then
      return seq;
    end if;
  end if;

  item := noeta._printable(task_id, item);
  delivery := noeta._check_delivery(task_id, item, dedupe_key, wake, missing_ok, noeta._sender());
  if noeta._is_full_cancel(delivery.item) then
    perform noeta._lock('{}', array[task_id], patient => true);
  end if;
  return abs((noeta._deliver(array[delivery]))[1]);
end
$$;

-- sql/inbox/_check_item.sql
-- Checks an item from outside the kernel, and returns it with all its fields.
create or replace function noeta._check_item(task_id text, item jsonb) returns jsonb
language plpgsql immutable as $$
declare
  fields text[];
begin
  case item ->> 'type'
  when 'External' then
    item := '{"data": null}' || noeta._object(task_id, 'an External', item, '{type,name,data}')
      || jsonb_build_object('name', noeta._id(task_id, 'a signal''s name', item -> 'name'));

  when 'Say' then
    fields := '{type,message,when,resume,attachments}';
    if item -> 'resume' <> 'null' then
      fields := fields || '{on_behalf_of}';
    end if;
    item := noeta._object(task_id, 'a Say', item, fields) || jsonb_build_object(
      'message', noeta._field(task_id, item, 'message', 'string', true),
      'when', coalesce(item ->> 'when', 'next_turn')
    );
    if item ? 'attachments' then
      item := item - 'attachments'
        || noeta._if_any('attachments', noeta._check_references(task_id, item -> 'attachments'));
    end if;
    if item ->> 'when' not in ('next_turn', 'now') then
      raise 'task %: timing must be next_turn or now, not "%"', task_id, left(item ->> 'when', 100)
        using errcode = '22023';
    elsif item -> 'resume' = 'null' then
      item := item - 'resume';
    elsif item ? 'resume' then
      if coalesce(noeta._object(task_id, 'resume', item -> 'resume', '{action,data,activity,after_seq}') ->> 'action', '')
        not in ('retry', 'result') then
        raise 'task %: action must be retry or result', task_id using errcode = '22023';
      elsif noeta._id(task_id, 'activity', item #> '{resume,activity}', false) is null then
        item := item #- '{resume,activity}';
      end if;
      if item #>> '{resume,after_seq}' is null then
        item := item #- '{resume,after_seq}';
      else
        perform noeta._count(task_id, 'after_seq', item #> '{resume,after_seq}');
      end if;
    end if;

  when 'Answer' then
    item := '{"decision": null, "data": null}'
      || noeta._object(task_id, 'an Answer', item, '{type,request_id,decision,always,data,on_behalf_of}')
      || jsonb_build_object(
        'request_id', noeta._id(task_id, 'request_id', item -> 'request_id'),
        'always', coalesce(noeta._field(task_id, item, 'always', 'boolean'), 'false')
      );
    if item ->> 'decision' not in ('allow', 'deny') then
      raise 'task %: decision must be allow or deny, not "%"', task_id, left(item ->> 'decision', 100)
        using errcode = '22023';
    end if;

  when 'Cancel' then
    item := noeta._object(task_id, 'a Cancel', item, '{type,reason,turn_only,turn,on_behalf_of}') || jsonb_build_object(
      'reason', noeta._field(task_id, item, 'reason', 'string'),
      'turn_only', coalesce(noeta._field(task_id, item, 'turn_only', 'boolean'), 'false')
    );
    if item ->> 'turn' is null then
      item := item - 'turn';
    elsif noeta._count(task_id, 'turn', item -> 'turn') is not null and item -> 'turn_only' = 'false' then
      raise 'task %: a Cancel that names a turn needs "turn_only": true', task_id using errcode = '22023';
    end if;

  when 'ChildEnded', 'TimerFired' then
    raise 'task %: only the kernel delivers %', task_id, item ->> 'type' using errcode = '22023';

  else
    raise 'task %: an item must be a JSON object whose type is Say, Answer, Cancel or External', task_id
      using errcode = '22023';
  end case;

  if item ? 'on_behalf_of' and noeta._id(task_id, 'on_behalf_of', item -> 'on_behalf_of', false) is null then
    item := item - 'on_behalf_of';
  end if;
  return noeta._payload(task_id, 'the item', item);
end
$$;

-- sql/inbox/_check_delivery.sql
-- Checks a delivery from outside the kernel.
create or replace function noeta._check_delivery(
  task_id text, item jsonb, dedupe_key text, wake boolean, missing_ok boolean, sender jsonb
) returns noeta._delivery
language plpgsql stable as $$
declare
  answer_key text;
begin
  item := noeta._check_item(task_id, item);
  if item ->> 'type' = 'Answer' then
    answer_key := 'answer:' || (item ->> 'request_id');
  elsif item ->> 'name' !~ '^[!-~](.*[!-~])?$' then
    perform noeta._check_signal_name(task_id, item ->> 'name');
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
-- Checks a JSON array of deliveries. One that a task sends fails for a missing or ended receiver only if it is
-- required.
create or replace function noeta._check_deliveries(deliveries jsonb, from_task text) returns noeta._delivery[]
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
    delivery := noeta._object(id, 'a delivery', deliveries -> i, '{task_id,item,dedupe_key,wake,missing_ok,required}');
    checked := array_append(checked, noeta._check_delivery(
      id,
      delivery -> 'item',
      noeta._field(id, delivery, 'dedupe_key', 'string') #>> '{}',
      noeta._field(id, delivery, 'wake', 'boolean')::boolean,
      (noeta._field(id, delivery, 'missing_ok', 'boolean')::boolean or from_task is not null)
        and noeta._field(id, delivery, 'required', 'boolean') is distinct from 'true',
      sender
    ));
  end loop;
  return checked;
end
$$;

-- sql/inbox/_deliver.sql
-- Makes checked deliveries, and returns each one's inbox seq, in order: negated for a repeated key, and null if
-- nobody received it. Each task's row is written once. A caller that reaches more than one task has locked them.
create or replace function noeta._deliver(deliveries noeta._delivery[]) returns bigint[]
language plpgsql as $$
declare
  seqs bigint[] := array_fill(null::bigint, array[cardinality(deliveries)]);
  positions int[] := array[1];
  ids text[] := array[deliveries[1].task_id];
  tasks noeta._state[];
  reached int := 0;
  n int;
  delivery noeta._delivery;
  task noeta._state;
  seq_before bigint;
  changed noeta._state[];
  cancelled_ids text[];
  reasons text[];
  sender noeta._state;
  exists_for_sender boolean;
begin
  if cardinality(deliveries) <> 1 then
    select
      coalesce(array_agg(d.ordinality order by d.task_id collate "C", d.ordinality), '{}'),
      array_agg(distinct d.task_id collate "C" order by d.task_id collate "C")
    into positions, ids
    from unnest(deliveries) with ordinality d;
  end if;
  tasks := noeta._load(ids, patient => true);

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

    -- A task reaches only those of its own tenant. Its parent and children always are.
    exists_for_sender := task.task_id is not null;
    if exists_for_sender and delivery.sender ? 'task_id' and delivery.sender ->> 'task_id' is distinct from task.parent_id
      and delivery.item ->> 'type' <> 'ChildEnded' then
      if sender.task_id is distinct from delivery.sender ->> 'task_id' then
        select t.* into sender from noeta._state t where t.task_id = delivery.sender ->> 'task_id';
      end if;
      exists_for_sender := sender.task_id is null or sender.tenant is not distinct from task.tenant;
    end if;

    if exists_for_sender and delivery.dedupe_key is not null then
      seqs[n] := -noeta._first_seq(delivery.task_id, delivery.dedupe_key);
      continue when seqs[n] is not null;
    end if;

    -- To a task that sends, the usual codes would mean that it has itself gone or ended.
    if not exists_for_sender then
      continue when delivery.missing_ok;
      raise 'task %: no such task', left(delivery.task_id, 512)
        using errcode = case when delivery.sender ? 'task_id' then 'NT009' else 'NT001' end;
    elsif task.status = 'ended'
      or (task.closed and delivery.item ->> 'type' in ('Say', 'External') and not delivery.item ? 'resume') then
      continue when delivery.missing_ok;
      raise 'task %: it has %', task.task_id, coalesce('ended (' || task.outcome || ')', 'closed its inbox')
        using errcode = case when delivery.sender ? 'task_id' then 'NT010' else 'NT002' end;
    end if;

    if delivery.item ? 'turn' then
      continue when noeta._turn_status(task, (delivery.item -> 'turn')::bigint) = 'over';
    end if;

    task := noeta._receive(task, delivery);
    seqs[n] := task.inbox_seq;

    if task.holder is not null then
      perform noeta._tell('worker', task.holder, task.task_id);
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
create or replace function noeta._receive(task noeta._state, delivery noeta._delivery) returns noeta._state
language plpgsql as $$
declare
  item jsonb := delivery.item;
  type text := item ->> 'type';
  now timestamptz := noeta._now();
  meets boolean := false;
  settled text[];
begin
  if type = 'Answer' then
    item := noeta._accept_answer(task, item);
    if item @> '{"decision": "allow"}' and item -> 'data' <> 'null' then
      task := noeta._note_edit(task, item);
    end if;
  elsif item ? 'resume' then
    if task.stopped is null or delivery.sender ? 'task_id' then
      raise 'task %: only a stopped task can be resumed, and only from outside any task', task.task_id
        using errcode = '22023';
    elsif (item #> '{resume,after_seq}')::bigint < task.wait_seq then
      raise 'task %: it has stopped again since seq %, so look at it first', task.task_id, item #> '{resume,after_seq}'
        using errcode = 'NT004';
    end if;
    item := item #- '{resume,after_seq}';
    if task.in_doubt is not null or item -> 'resume' ? 'activity' then
      settled := noeta._settle_doubt(task, item -> 'resume');
      item := jsonb_set(item, '{resume,settles}', to_jsonb(settled));
      task.in_doubt := noeta._without(task.in_doubt, settled);
      perform noeta._tell('requests', '', task.task_id);
    end if;
  elsif item ->> 'name' = 'core/budgets' and delivery.sender ->> 'task_id' = task.parent_id then
    task.protocol := greatest(task.protocol, 2);  -- An agent of 0.1.0 would spend as if it had none.
  elsif task.cancel_seq <= task.taken_seq and noeta._is_full_cancel(item) and not delivery.sender ? 'task_id' then
    -- Before the task has read the first, a second is only a repeat of it.
    item := item || '{"again": true}';
  end if;

  if item ? 'attachments' then
    task := noeta._needs_protocol_2(task, 'an attachment');
    item := noeta._accept_files(task, item, delivery.sender ->> 'task_id');
  end if;

  -- A wait that has been met and has woken the task is not read again.
  if task.wait_seq is not null and (task.met_seq is null or not task.woken) and (task.idle or type <> 'ChildEnded') then
    meets := noeta._meets(task, noeta._logged_wait(task.task_id, task.wait_seq), item, delivery.wake, delivery.sender);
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

  if type = 'Say' then
    task := noeta._touch(task, now);
  elsif type = 'Cancel' then
    task := noeta._note_cancel(task, item);
  elsif type = 'ChildEnded' and item ->> 'child_id' = any(task.blockers) then
    task := noeta._await_children(task, noeta._logged_wait(task.task_id, task.wait_seq));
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
create or replace function noeta._note_cancel(task noeta._state, item jsonb) returns noeta._state
language plpgsql as $$
begin
  if item ? 'turn' then
    if noeta._turn_status(task, (item -> 'turn')::bigint) = 'queued' then
      -- The turn that is in front of it goes on.
      return noeta._needs_protocol_2(task, 'the stop of a turn that has not begun');
    elsif not noeta._has_old_agent(task) then
      -- An old agent stops the turn that it is in, which is the right one.
      task.protocol := greatest(task.protocol, 2);
    end if;
  end if;

  task.interrupt_seq := task.inbox_seq;
  if noeta._is_full_cancel(item) then
    task.cancel_seq := coalesce(task.cancel_seq, task.inbox_seq);
    task.woken := true;
    task.timeout_at := null;
    if task.unique_key is not null then
      perform noeta._free_key(task);
    end if;
    if task.has_requests then
      perform noeta._close_requests(task);
    end if;
  end if;
  return task;
end
$$;

-- sql/claims/claim.sql
create or replace function noeta.claim(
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

-- sql/claims/take.sql
create or replace function noeta.take(task_id text, epoch bigint, after_seq bigint default null)
returns table (seq bigint, inputs jsonb, events jsonb, more boolean, cancelled boolean, status text, now timestamptz)
language plpgsql as $$
declare
  before noeta._state := noeta._fence(task_id, (noeta._load(array[task_id], patient => true))[1], epoch);
  task noeta._state := before;
begin
  if after_seq not between 0 and task.seq then
    raise 'task %: after_seq must be between 0 and %, not %', task_id, task.seq, after_seq using errcode = '22023';
  end if;

  now := noeta._now();
  task := noeta._take(task, now);
  if task.seq > before.seq or task.handed_seq > before.handed_seq then
    task.status := 'running';
    task.ready_at := null;
    perform noeta._save(array[task]);
  end if;

  events := '[]';
  if after_seq < task.seq then
    select part.seq, part.events into seq, events
    from noeta._log_part(task_id, greatest(after_seq, task.log_from - 1)) part;
  end if;
  seq := coalesce(seq, task.seq);
  inputs := task.inputs;
  more := seq < task.seq or task.handed_seq < task.inbox_seq;
  cancelled := task.cancel_seq is not null;
  status := task.status;
  return next;
end
$$;

comment on function noeta.take is
'Takes input in the middle of a claim, as `claim` does at its start, behind the same fence as `append`. `inputs` has the
items not yet handed to this holder. With `after_seq`, `events` has what follows that seq, so a call whose reply was
lost can be repeated, and `after_seq => 0` reads the log from its start, or its last restart. While `more` is set, call
again with the `seq` returned. A kept task that takes something is `running` until it waits again.';

-- sql/claims/renew.sql
create or replace function noeta.renew(task_ids text[], epochs bigint[], lease interval default '30 s')
returns table (
  task_id text, held boolean, lease_until timestamptz, unread boolean, cancel_pending boolean, due_at timestamptz,
  woken boolean, cancelled boolean, now timestamptz
)
language plpgsql as $$
declare
  free text[];
  busy text[];
begin
  perform noeta._require_no_scope('renew');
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
      select t as task from noeta._state t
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
create or replace function noeta.next_due(queue text default 'default', kinds text[] default null, options jsonb default '{}')
returns interval
language plpgsql as $$
declare
  asked record := noeta._claim_options(options);
  speaks smallint := asked.speaks;
  seen record := noeta._look(queue, coalesce(kinds, noeta._kinds_in(queue)), speaks, 'infinity');
begin
  perform noeta._require_no_scope('ask what is due');
  return least(
    least(
      seen.ready_at, seen.due_at, noeta._tick_at(queue),
      case when seen.keyed_kinds is not null then coalesce(
        (select noeta._now() from noeta._open_lanes(queue, 0, seen.keyed_kinds, speaks, 1)),
        (select noeta._now() from noeta._open_shares(queue, seen.keyed_kinds, speaks, 1) limit 1)
      ) end
    ) - noeta._now(),
    case when asked.code is not null then noeta._adopt_at(asked.code, queue) - clock_timestamp() end,
    -- Only a claim sets a floor, or looks below one.
    seen.floor_at + interval '1 s' - clock_timestamp(),
    case when seen.is_slow and seen.floor_at is null then interval '1 s' end
  );
end
$$;

comment on function noeta.next_due is
'How long a worker may sleep: the time until a task of this queue falls due or a lease lapses, or null if none will.
Zero or less after an empty `claim` means that a claimable task is locked by a transaction, whose end may send no
notification: try again shortly. `kinds` and `options` are as for `claim`.';

-- sql/claims/_claim_options.sql
-- Checks the options of claim and next_due.
create or replace function noeta._claim_options(
  options jsonb, out speaks smallint, out max_bytes bigint, out max_seals bigint, out durable boolean, out code text
)
language plpgsql immutable as $$
begin
  options := noeta._object('(none)', 'options', coalesce(options, '{}'), '{protocol,max_bytes,max_seals,durable,code}');
  if options ? 'code' then
    code := noeta._id(null, 'code', options -> 'code', false);
  end if;
  speaks := noeta._protocol('(none)', options);
  if options -> 'max_bytes' <> 'null' then
    max_bytes := noeta._count('(none)', 'max_bytes', options -> 'max_bytes');
  end if;
  if options -> 'max_seals' <> 'null' then
    max_seals := noeta._count('(none)', 'max_seals', options -> 'max_seals');
  end if;
  durable := noeta._field('(none)', options, 'durable', 'boolean') is distinct from 'false';
end
$$;

-- sql/claims/_claim_each.sql
-- Claims up to "most" of some locked, ready tasks by the general rules. Returns those that are now running, with their
-- sizes, and the ids of those that it passed over, or that turned out not to run. "taken" is how many bytes of large
-- tasks this claim has already, and "max_seals" how many seals the next task may have.
create or replace function noeta._claim_each(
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

-- sql/claims/_bytes_to_read.sql
-- About how much JSON a task's next holder will read: its snapshot, the log after that, and its inputs.
create or replace function noeta._bytes_to_read(task noeta._state) returns bigint
language plpgsql stable as $$
begin
  return (
    select sum(part.bytes) from (
      select e.bytes from noeta._event e
      where e.task_id = task.task_id and e.seq > coalesce(task.snapshot_seq, task.log_from - 1)
      union all
      select i.bytes from noeta._inbox i where i.task_id = task.task_id and i.seq > task.inbox_read_seq
      union all
      select pg_column_size(s.state) * 8 from noeta._snapshot s -- It is stored compressed.
      where s.task_id = task.task_id and task.snapshot_seq is not null
    ) part
  );
end
$$;

-- sql/claims/_grant.sql
-- Starts a new epoch on a locked, ready task, and seals the last one if it was interrupted. The task comes back
-- running, unless the seal parked or ended it.
create or replace function noeta._grant(task noeta._state, worker text, lease interval, now timestamptz) returns noeta._state
language plpgsql as $$
begin
  -- From the clock, not a counter: a replica promoted without the last claim must not hand out its epoch again.
  task.epoch := greatest(task.epoch + 1, (date_part('epoch', clock_timestamp()) * 1e6)::bigint);
  task.holder := worker;
  task.lease_until := now + lease;
  task.status := 'running';
  task.handed_seq := task.inbox_read_seq;
  task.wait_only := task.wait_only and task.wait_seq is not null;

  if task.holds and task.lane <> 0 then
    task.held_lane := task.lane;
    task.lane := 0;
  end if;

  if task.interrupted then
    task := noeta._seal(task, now);
  end if;
  return task;
end
$$;

-- sql/claims/_take.sql
-- Fires due timers, and hands the holder the next part of the inbox: about 4 MiB, and at least one item. Logs
-- InputTaken for what is new in that, and TaskWoken once the item that met the wait is in the log.
create or replace function noeta._take(task noeta._state, now timestamptz) returns noeta._state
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
      task := noeta._log(task, 'InputTaken', jsonb_build_object('through', through, 'at', noeta._iso(now), 'items', case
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
  task.inputs := inputs;
  return task;
end
$$;

-- sql/claims/_fence.sql
-- Returns a locked task, if the caller still holds its claim.
create or replace function noeta._fence(task_id text, task noeta._state, epoch bigint) returns noeta._state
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
create or replace function noeta._lease_until(task noeta._state) returns timestamptz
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
create or replace function noeta._confirm_lapse(task noeta._state) returns void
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
create or replace function noeta._drop_claim(task noeta._state) returns noeta._state
language plpgsql immutable as $$
begin
  task.holder := null;
  task.lease_until := null;
  task.kept_lost := task.kept_lost or task.kept;
  task.kept := false;
  return task;
end
$$;

-- sql/scheduling/_schedule.sql
-- Gives a new task the priority, concurrency key, unique key and timeout that its options ask for.
create or replace function noeta._schedule(task noeta._state, named text, spec jsonb) returns noeta._state
language plpgsql immutable as $$
declare
  priority numeric := noeta._field(named, spec, 'priority', 'number')::numeric;
  concurrency jsonb := noeta._field(named, spec, 'concurrency', 'object');
  timeout numeric := noeta._field(named, spec, 'timeout', 'number')::numeric;
  most bigint;
begin
  if scale(priority) > 0 or abs(priority) > 32767 then
    raise 'task %: priority must be a whole number from -32767 to 32767', named using errcode = '22023';
  end if;
  task.priority := coalesce(priority::smallint, task.priority);

  if timeout not between 0.001 and 3e9 then
    raise 'task %: timeout must be from 0.001 to 3000000000 seconds', named using errcode = '22023';
  end if;
  task.timeout := timeout::float8;
  task.unique_key := noeta._id(named, 'unique_key', spec -> 'unique_key', false);

  if concurrency is not null then
    concurrency := noeta._object(named, 'concurrency', concurrency, '{key,limit,hold}');
    task.holds := noeta._field(named, concurrency, 'hold', 'boolean')::boolean;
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

-- sql/scheduling/_kinds_in.sql
-- The kinds of a queue's tasks that are ready or have a due time. It probes each index once for each kind.
create or replace function noeta._kinds_in(queue text) returns text[]
language plpgsql as $$
declare
  kinds text[] := array[]::text[];
  last text := '';
begin
  loop
    last := least(
      (
        select t.kind from noeta._task t where t.queue = _kinds_in.queue and t.kind > last and t.status = 'ready'
        order by t.kind limit 1
      ),
      (
        select t.kind from noeta._task t
        where t.queue = _kinds_in.queue and t.kind > last
          and t.status <> 'ready' and coalesce(t.lease_until, t.ready_at) is not null
        order by t.kind limit 1
      )
    );
    exit when last is null;
    kinds := array_append(kinds, last);
  end loop;
  return kinds;
end
$$;

-- sql/scheduling/_lines_of.sql
-- The lines that have every ready task of these kinds.
create or replace function noeta._lines_of(kinds text[]) returns setof noeta._line
language sql immutable as $$
  select distinct kind, 32767::smallint, (-32767)::smallint, '-infinity'::timestamptz from unnest(kinds) kind
$$;

-- sql/scheduling/_in_line.sql
-- The ready tasks of a line, for a worker that speaks this protocol. A caller orders them by priority and age.
create or replace function noeta._in_line(queue text, share bigint, lane bigint, line noeta._line, speaks smallint)
returns table (task_id text, priority smallint, ready_at timestamptz, concurrency_limit int)
language sql stable as $$
  select t.task_id, t.priority, t.ready_at, t.concurrency_limit from noeta._task t
  where t.queue = _in_line.queue and t.kind = line.kind and t.share = _in_line.share and t.lane = _in_line.lane
    and t.status = 'ready' and t.priority <= line.highest and t.priority >= line.lowest and t.ready_at >= line.since
    and t.protocol <= speaks
$$;

-- sql/scheduling/_first_due.sql
-- The earliest time, within a span, at which a task of this kind falls due or loses its lease.
create or replace function noeta._first_due(queue text, kind text, since timestamptz, until timestamptz)
returns table (due_at timestamptz)
language sql stable as $$
  select coalesce(t.lease_until, t.ready_at) from noeta._task t
  where t.queue = _first_due.queue and t.kind = _first_due.kind and t.status <> 'ready'
    and coalesce(t.lease_until, t.ready_at) between since and until
  order by coalesce(t.lease_until, t.ready_at) limit 1
$$;

-- sql/scheduling/_walked.sql
-- Grows by about one for each page's worth of the queues' two indexes that this session reads, dead entries included.
create or replace function noeta._walked() returns bigint
language sql volatile as $$
  select
    pg_stat_get_xact_blocks_fetched('noeta._task_next'::regclass)
    + pg_stat_get_xact_blocks_fetched('noeta._task_clock'::regclass)
    + (
      pg_stat_get_xact_tuples_returned('noeta._task_next'::regclass)
      + pg_stat_get_xact_tuples_returned('noeta._task_clock'::regclass)
    ) / 8
$$;

-- sql/scheduling/_floor_of.sql
-- The floor for claims of these kinds, if there is one. Its newest row comes first in the index, before the dead ones.
create or replace function noeta._floor_of(queue text, kinds text[]) returns setof noeta._floor
language sql stable as $$
  select * from noeta._floor f
  where f.queue = _floor_of.queue and f.kinds_hash = hashtextextended(array_to_string(kinds, ' '), 0)
  order by f.at desc limit 1
$$;

-- sql/scheduling/_look.sql
-- Looks at the head of a queue, for some kinds, with three probes for each and no lock.
--
--   lines        those that have a ready task with no concurrency key and no tenant
--   keyed_kinds  those that have a ready task with either
--   due_at       the first due time or end of a lease, if that is no later than "until"
--   floor_at     when the floor that it looked from was set, if there is one. It looks from "back_to" if that is lower
--   is_slow      it went through many dead entries to find that out
create or replace function noeta._look(
  queue text, kinds text[], speaks smallint, until timestamptz, back_to timestamptz default null,
  out lines noeta._line[], out ready_at timestamptz, out keyed_kinds text[], out due_at timestamptz,
  out floor_at timestamptz, out is_slow boolean
)
language plpgsql as $$
declare
  floor noeta._floor;
  walked bigint := noeta._walked();
begin
  select f.* into floor from noeta._floor_of(queue, kinds) f;
  if found then
    floor_at := floor.at;
    -- The leases that have been given up lie ahead, and are dead entries too.
    until := least(until, noeta._now() + interval '1 s');
  end if;

  select ready.lines, ready.first, other.keyed_kinds, other.due_at into lines, ready_at, keyed_kinds, due_at
  from (
    select array_agg(line.it) as lines, min(head.ready_at) as first
    from (
      select whole from noeta._lines_of(kinds) whole where floor.at is null
      union all
      select (l.kind, l.highest, l.lowest, least(l.since, back_to))::noeta._line from unnest(floor.lines) l
    ) line (it), lateral (
      select t.ready_at from noeta._in_line(queue, 0, 0, line.it, speaks) t
      order by t.priority desc, t.ready_at limit 1
    ) head
  ) ready, (
    select array_agg(k.kind) filter (where keyed.lane is not null) as keyed_kinds, min(due.due_at) as due_at
    from unnest(kinds) k (kind)
    left join lateral noeta._first_due(queue, k.kind, coalesce(floor.due_since, '-infinity'), until) due on true
    left join lateral (
      select t.lane from noeta._task t
      where t.queue = _look.queue and t.kind = k.kind and (t.share, t.lane) > (0::bigint, 0::bigint)
        and t.status = 'ready'
      order by t.share, t.lane limit 1
    ) keyed on true
  ) other;

  is_slow := noeta._walked() - walked > 150 + 15 * cardinality(kinds);
end
$$;

-- sql/scheduling/_move_floor.sql
-- Keeps claims from walking through dead index entries, which nothing can remove while an old snapshot is open.
--
-- Each claimed task leaves one at the head of its queue. So a floor notes, for each kind and priority in use, a time
-- before which no task is ready, and one time before which none is due. Claims seek from there, and move it ten times a
-- second. It is a row, so that all workers share it, and each move makes a new one, so that it leaves no chain itself.
--
-- A floor is only a hint: a late commit, or a released task, can land below it. So each move looks back a little, every
-- second move twice as far, and so on, which finds such a task in about twice the time by which it was late. A survey
-- of the whole range comes now and then, within a fiftieth of the time, and removes the floor once that is cheap again.
create or replace function noeta._move_floor(queue text, kinds text[]) returns void
language plpgsql as $$
declare
  last noeta._floor := (select f from noeta._floor_of(queue, kinds) f);
  floor noeta._floor := (
    queue, hashtextextended(array_to_string(kinds, ' '), 0), clock_timestamp(), last.survey_at, null, null
  );
  is_survey boolean := (floor.at < last.survey_at) is not true;
  changed_ticks bigint := (date_part('epoch', floor.at) * 10)::bigint # (date_part('epoch', last.at) * 10)::bigint;
  back interval := interval '200 ms' * 2 ^ least(trunc(log(2, greatest(changed_ticks, 1))), 16);
  now timestamptz := noeta._now();
  walked bigint := noeta._walked();
begin
  if current_setting('transaction_isolation') <> 'read committed'
    or not pg_try_advisory_xact_lock(hashtext('noeta.floors'), hashtext(queue || floor.kinds_hash)) then
    return;
  elsif last.at is not null then
    delete from noeta._floor f where f.queue = last.queue and f.kinds_hash = last.kinds_hash and f.at = last.at;
    if not found then
      return; -- Another claim has just moved it.
    end if;
  end if;

  with searched as (
    select
      kept.kind, kept.highest, kept.lowest, case when is_survey then '-infinity' else kept.since - back end as since
    from unnest(coalesce(last.lines, array(
      select (whole.kind, part.highest, part.lowest, whole.since)::noeta._line
      from noeta._lines_of(kinds) whole, (values (32767, 1), (0, 0), (-1, -32767)) part (highest, lowest)
    ))) kept
  ),

  -- A priority that turns up in a range gets a line of its own, up to a point, with a range on each side.
  split as (
    select s.kind, part.highest, part.lowest, part.since
    from searched s
    left join lateral (
      select t.priority, t.ready_at
      from noeta._in_line(queue, 0, 0, (s.kind, s.highest, s.lowest, s.since)::noeta._line, 32767::smallint) t
      order by t.priority desc, t.ready_at limit 1
    ) head on true,
    lateral (
      select case
        when s.highest = s.lowest then s.highest
        when coalesce(cardinality(last.lines), 0) < 40 + 3 * cardinality(kinds) then head.priority
      end as priority
    ) own,
    lateral (
      values
        (s.highest::int, coalesce(own.priority + 1, s.lowest), '-infinity'::timestamptz),
        (own.priority, own.priority, least(head.ready_at, now - interval '200 ms')),
        (own.priority - 1, s.lowest, '-infinity')
    ) part (highest, lowest, since)
    where part.highest >= part.lowest
  )

  select coalesce(array_agg((split.kind, split.highest, split.lowest, split.since)::noeta._line), '{}')
  into floor.lines from split;

  select least(min(due.due_at), now - interval '200 ms') into floor.due_since
  from unnest(kinds) kind, noeta._first_due(
    queue, kind, case when is_survey then '-infinity' else last.due_since - back end, now
  ) due;

  if is_survey then
    floor.survey_at := clock_timestamp() + greatest(50 * (clock_timestamp() - floor.at), interval '1 s');
  end if;
  if not is_survey or noeta._walked() - walked > 100 + 15 * cardinality(kinds) then
    insert into noeta._floor select floor.*;
  end if;
end
$$;

-- sql/scheduling/_pick.sql
-- Locks the first "most" tasks of some lines, passing over those that are locked, and returns their ids in order.
create or replace function noeta._pick(
  queue text, share bigint, lane bigint, lines noeta._line[], speaks smallint, most bigint, passed text[]
) returns text[]
language plpgsql as $$
declare
  turns_of bigint[] := array[most];
  line noeta._line;
  picked text[] := array[]::text[];
begin
  -- Each line has as many turns as it has tasks among the first. One with none waits for turns that others cannot use.
  if cardinality(lines) > 1 then
    select
      array_agg(turns.line order by turns.first),
      array_agg(coalesce(nullif(turns.count, 0), most) order by turns.first)
    into lines, turns_of
    from (
      select next.line, min(next.place) as first, count(*) filter (where next.place <= most) as count
      from (
        select l as line, row_number() over (order by head.priority desc, head.ready_at) as place
        from unnest(lines) l, lateral (
          select * from noeta._in_line(queue, share, lane, l, speaks) t where t.task_id <> all(passed)
          order by t.priority desc, t.ready_at limit most
        ) head
      ) next
      group by next.line
    ) turns;
  end if;

  for i in 1 .. coalesce(cardinality(lines), 0) loop
    line := lines[i];
    picked := picked || array(
      select t.task_id from noeta._task t
      where t.queue = _pick.queue and t.kind = line.kind and t.share = _pick.share and t.lane = _pick.lane
        and t.status = 'ready' and t.priority <= line.highest and t.priority >= line.lowest and t.ready_at >= line.since
        and t.protocol <= speaks and t.task_id <> all(passed)
      order by t.priority desc, t.ready_at limit least(turns_of[i], most - cardinality(picked))
      for no key update skip locked
    );
    exit when cardinality(picked) >= most;
  end loop;

  if cardinality(lines) > 1 then
    picked := array(
      select id from unnest(picked) with ordinality p (id, n),
        lateral (select t.priority, t.ready_at from noeta._task t where t.task_id = id offset 0) t
      order by t.priority desc, t.ready_at, p.n
    );
  end if;
  return picked;
end
$$;

-- sql/scheduling/_admit.sql
-- Locks a queue's next "most" tasks, when some have a concurrency key or a tenant: those that their limits let run.
-- Returns their ids. Tenants take turns, in a random order, and within one the lanes get turns in the order of their
-- tasks. A turn that one cannot use, because its task is locked, goes to a task from further back.
create or replace function noeta._admit(
  queue text, lines noeta._line[], keyed_kinds text[], speaks smallint, most int, passed text[]
) returns text[]
language plpgsql as $$
declare
  keyed_lines noeta._line[] := array(select noeta._lines_of(keyed_kinds));
  turn record;
  held bigint;
  picked text[];
  admitted text[] := array[]::text[];
  admitted_lanes bigint[] := array[]::bigint[];
begin
  for turn in
    with open (share, lane, room, its_lines) as materialized (
      select 0::bigint, 0::bigint, most::bigint, lines where lines is not null
      union all
      select 0, *, keyed_lines from noeta._open_lanes(queue, 0, keyed_kinds, speaks, least(most, 1000) + 16)
      union all
      select *, keyed_lines from noeta._open_shares(queue, keyed_kinds, speaks, least(most, 1000) + 16)
    ),

    -- Of many tenants, each has a few turns, so only that many of its tasks are read.
    party as materialized (
      select open.share, random() as luck, least(most, ceil(2.0 * most / count(*) over ())::int) as reach
      from open group by open.share
    ),

    head as (
      select
        open.share, open.lane, party.luck,
        row_number() over (partition by open.share order by task.priority desc, task.ready_at) as round
      from open inner join party on open.share = party.share, lateral (
        select first.priority, first.ready_at from unnest(open.its_lines) line, lateral (
          select * from noeta._in_line(queue, open.share, open.lane, line, speaks) t
          order by t.priority desc, t.ready_at limit least(open.room, party.reach)
        ) first
        order by first.priority desc, first.ready_at limit least(open.room, party.reach)
      ) task
    )

    select next.share, next.lane, count(*) as tasks
    from (select head.share, head.lane, row_number() over (order by head.round, head.luck) as place from head) next
    group by next.share, next.lane, next.place > most
    order by min(next.place)
  loop
    exit when cardinality(admitted) = most;

    if turn.lane <> 0 then
      continue when not noeta._lock_lane(turn.lane);
      held := noeta._held_in(turn.lane) + cardinality(array_positions(admitted_lanes, turn.lane));
    end if;

    picked := noeta._pick(
      queue, turn.share, turn.lane, case when turn.share = 0 and turn.lane = 0 then lines else keyed_lines end, speaks,
      least(turn.tasks, most - cardinality(admitted)), passed || admitted
    );
    if turn.lane <> 0 then
      picked := noeta._within_limit(picked, held, keyed_lines, speaks, admitted);
    end if;
    admitted := admitted || picked;
    admitted_lanes := admitted_lanes || array_fill(turn.lane, array[cardinality(picked)]);
  end loop;
  return admitted;
end
$$;

-- sql/scheduling/_within_limit.sql
-- Those of the tasks just picked from a lane that its limit lets run, when "held" places are taken.
--
-- A task that will hold its place must not take that of an earlier one which was only passed over for being locked. It
-- would keep that one waiting for as long as it lives.
create or replace function noeta._within_limit(picked text[], held bigint, lines noeta._line[], speaks smallint, admitted text[])
returns text[]
language plpgsql as $$
begin
  return picked[:coalesce((
    select min(p.n)::int - 1
    from unnest(picked) with ordinality p (id, n),
      lateral (select t.* from noeta._task t where t.task_id = p.id offset 0) task
    where held + p.n + case when not task.holds then 0 else (
      select count(*) from unnest(lines) line, lateral (
        select * from noeta._in_line(task.queue, task.share, task.lane, line, speaks) t
        where t.task_id <> all(admitted) order by t.priority desc, t.ready_at limit cardinality(picked) + 16
      ) ahead
      where (-ahead.priority, ahead.ready_at) < (-task.priority, task.ready_at) and ahead.task_id <> all(picked)
    ) end > task.concurrency_limit
  ), cardinality(picked))];
end
$$;

-- sql/scheduling/_open_lanes.sql
-- Finds up to "most" lanes of a share that have a ready task of these kinds, and room for it. It reads one task of each
-- lane and kind, so a full lane costs the same whatever its backlog. It starts at a random lane and goes round, so none
-- is always last.
create or replace function noeta._open_lanes(queue text, share bigint, kinds text[], speaks smallint, most int)
returns table (lane bigint, room bigint)
language plpgsql as $$
declare
  pivot bigint := (random() * 9.2e18)::bigint;
  after bigint := pivot;
  wrapped boolean := false;
begin
  while most > 0 and kinds is not null loop
    select head.lane, head.concurrency_limit into lane, room
    from unnest(kinds) k (kind), lateral (
      select t.lane, t.priority, t.ready_at, t.concurrency_limit from noeta._task t
      where t.queue = _open_lanes.queue and t.kind = k.kind and t.share = _open_lanes.share and t.lane > after
        and t.status = 'ready' and t.protocol <= speaks
      order by t.lane, t.priority desc, t.ready_at limit 1
    ) head
    order by head.lane, head.priority desc, head.ready_at limit 1;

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

-- sql/scheduling/_open_shares.sql
-- Finds up to "most" tenants' shares of a queue that have a task of these kinds that may run, with their open lanes.
-- Like _open_lanes, it starts at random and goes round.
create or replace function noeta._open_shares(queue text, kinds text[], speaks smallint, most int)
returns table (share bigint, lane bigint, room bigint)
language plpgsql as $$
declare
  pivot bigint := (random() * 9.2e18)::bigint;
  after bigint := pivot;
  wrapped boolean := false;
  lanes_left int := most;
  has_keys boolean;
  count int;
begin
  while most > 0 and kinds is not null loop
    select min(head.share) into share from unnest(kinds) k (kind), lateral (
      select t.share from noeta._task t
      where t.queue = _open_shares.queue and t.kind = k.kind and t.share > after and t.status = 'ready'
        and t.protocol <= speaks
      order by t.share limit 1
    ) head;

    exit when wrapped and (share is null or share > pivot);
    wrapped := wrapped or share is null;
    after := coalesce(share, 0);
    continue when share is null;

    select least(count(*) filter (where ends.lane = 0), 1), bool_or(ends.lane > 0) into count, has_keys
    from unnest(kinds) k (kind), (values (0::bigint, 0::bigint), (1, 9223372036854775807)) span (low, high), lateral (
      select t.lane from noeta._task t
      where t.queue = _open_shares.queue and t.kind = k.kind and t.share = after and t.status = 'ready'
        and t.lane between span.low and span.high and t.protocol <= speaks
      order by t.lane limit 1
    ) ends;
    if count > 0 then
      lane := 0;
      room := 10000;
      return next;
    end if;
    if has_keys then
      for lane, room in select * from noeta._open_lanes(queue, after, kinds, speaks, greatest(lanes_left, 1)) loop
        count := count + 1;
        lanes_left := lanes_left - 1;
        return next;
      end loop;
    end if;
    most := most - least(count, 1);
  end loop;
end
$$;

-- sql/scheduling/_lock_lane.sql
-- One claim at a time counts a lane. It also writes a row, so that one with an old snapshot gets 40001.
create or replace function noeta._lock_lane(lane bigint) returns boolean
language plpgsql as $$
declare
  stripe int := ((lane >> 1) % 256)::int;
begin
  if not pg_try_advisory_xact_lock(hashtext('noeta.lanes'), stripe) then
    return false;
  end if;
  insert into noeta._stripe values (stripe)
  on conflict on constraint _stripe_pkey do update set stripe = excluded.stripe;
  return true;
end
$$;

-- sql/scheduling/_held_in.sql
-- How many of a lane's tasks are claimed or hold a place. A kept claim counts: it can go back to work without asking.
create or replace function noeta._held_in(lane bigint) returns bigint
language plpgsql as $$
begin
  return (select count(*) from noeta._task t where t.lane = _held_in.lane and t.lane <> 0 and t.holder is not null)
    + (select count(*) from noeta._task t where t.held_lane = _held_in.lane);
end
$$;

-- sql/scheduling/_announce_room.sql
-- Tasks of these lanes have been handed back. Tells the workers of each queue in which another is ready.
create or replace function noeta._announce_room(lanes bigint[]) returns void
language plpgsql as $$
declare
  name text;
  freed bigint;
begin
  foreach freed in array lanes loop
    name := '';
    loop
      select t.queue into name from noeta._task t
      where t.lane = freed and t.queue > name and t.status = 'ready' and t.concurrency_key is not null
      order by t.lane, t.queue limit 1;
      exit when not found;
      perform noeta._notify(noeta._channel('queue', name), 'ready');
    end loop;
  end loop;
end
$$;

-- sql/log/append.sql
create or replace function noeta.append(task_id text, epoch bigint, events jsonb default '[]', patch jsonb default '{}')
returns table (
  seq bigint, status text, unread boolean, cancel_pending boolean, woken boolean, due_at timestamptz, records jsonb
)
language plpgsql as $$
declare
  task noeta._state := (noeta._append_all(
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
fenced: unless `epoch` is the task''s and its lease is live, it raises `NT003`. The kernel''s own types, which are
listed under `events`, are refused, except for `core/notice`.

| Patch key | Meaning |
|---|---|
| `after_seq` | the last seq that the holder knows; `NT004` if the log has moved. It settles a retry after a lost reply |
| `begin` | activities now in flight: `[{"id", "name", "effect", "cleanup", "in_doubt_until"}]`. A crash with an `effect` in flight parks the task |
| `finish` | ids of the activities that are over. Handing the task back finishes all |
| `children` | `[{"task_id", "kind", "input", "queue", "group", "unattended", "labels", "priority", "concurrency", "timeout", "detached", "must_be_new"}]`; `queue` defaults to the parent''s. No two may have one id. A `detached` one is a root. With `must_be_new`, an id that exists is refused even if it is this task''s child |
| `deliver` | `[{"task_id", "item", "dedupe_key", "wake", "required"}]`; a missing or ended receiver is passed over unless it is `required`: then they raise `NT009` and `NT010` |
| `timers` | `[{"name", "at", "text"}]`; the same name replaces, and `"at": null` clears. They fire only while the task waits on `input` |
| `withdraw` | ids of open requests to close now, rather than with the next wait |
| `labels` | an object to merge into the task''s labels. Lists show the label `title` |
| `publish` | an object to merge into the task''s `published`, which may come to 64 KiB |
| `close_inbox` | `true`: from now on messages and signals are refused, as if the task had ended. `take` then gets the last |
| `restart` | `{"input", "unread"}`: log `TaskRestarted`, from which every later holder reads. The claim goes on, without its timers, requests and snapshot. `unread` maps a signal''s name, or `""` for messages, to the first and last seq of those that were taken and not yet used, which stay in `noeta.inbox`. It can no longer wait on a child whose end it had taken |
| `protocol` | keep the task, from now on, from workers that `claim` with a lower one. They would misread its log |
| `snapshot` | the fold of the log through these `events`, but not the kernel''s records of this append |
| `wait` | `{"on", "ids", "until", "detail", "only", "cleanup"}`, or `{"on": "any", "of": [...]}`: log `Waiting` and hand the task back |
| `keep` | `true`, beside `wait`: keep the claim while waiting. What is in flight stays so, and is sealed if the claim is lost |
| `park` | `{"reason", "text", "in_doubt", "cleanup", "code"}`: stop the task for a person, as recovery does, with these activities in doubt. A cancelled task ends instead, unless it has `cleanup` to do. With the reason `code_changed`, and the `code` given to `claim`, it first goes to each live worker that has not tried it |
| `end` | `{"outcome", "result", "error", "usage", "if_drained", "unread", "fault"}`: `outcome` is `completed`, `failed` or `cancelled`. Tells the parent and cancels live children. With `if_drained`, `NT005` while a waking item is unread. `unread` has the seqs of items that were taken and never used. `fault` is for `retry`: `{"calls", "ops", "handled"}`, which are how many operations it had made when it went wrong, those of them that came to nothing, and the failed children that it had dealt with |
| `release` | `true`: give the claim up, consuming nothing. It counts as a crash only if an effect is in flight |

Any waking item makes a waiting task `ready`; with `"only": true`, just one that meets the wait (see `matches_wake`).
A wait on `approval` or `question` opens a request for each id, with `detail` keyed by id: `{"prompt", "tool",
"arguments"}`, or `{"questions": [{"id", "question", "options": [{"label", "description"}], "multiSelect"}]}`.

An activity with `in_doubt_until` stays in doubt if its interruption stops the task. Until it is settled, it cannot
begin again and the task cannot wait. With `"resume"`, only `resume` or a full cancel wakes the task, so a holder that
finds the activity unfinished in its log may begin it. With `"message"`, a person''s message or any cancel does too,
and the holder can then only `finish` it, with its outcome unknown.

After a full cancel, `NT007` refuses children, and effects while the `Cancel` is unread. Once it is taken the task may
begin effects to clean up, which need `"cleanup": true` if an approval is among its inputs. Its only wait is one on
`timer` with `"cleanup": true`. A second cancel, or 24 hours from the first, ends the clean-up: `NT007` then refuses
that wait, and activities whose `in_doubt_until` is `"resume"`.

`unread`, `cancel_pending`, `woken` and `due_at` are as for `renew`. While the claim goes on, `records` has the events
that the kernel logged after the holder''s own.';

-- sql/log/append_many.sql
create or replace function noeta.append_many(appends jsonb, patient boolean default false)
returns table (
  task_id text, seq bigint, status text, unread boolean, cancel_pending boolean, woken boolean, due_at timestamptz,
  records jsonb, error_code text, error text
)
language plpgsql
-- This bounds a patient call, and the one wait of any other: for a child's id that another transaction inserts.
set lock_timeout = '100ms'
as $$
declare
  made bigint[];
  made_seqs bigint[];
  statuses text[];
begin
  if noeta._scope() is not null then
    perform noeta._require_no_scope('append');
  end if;
  appends := noeta._batch('appends', appends);
  if patient then -- It must take its locks in order, so it can have none from the plain path.
    return query select * from noeta._append_each(appends, true);
    return;
  end if;

  select array_agg(plain.n), array_agg(plain.seq), array_agg(plain.status) into made, made_seqs, statuses
  from noeta._append_plain(appends) plain;

  return query
  select
    done.task_id, done.seq, done.status, done.unread, done.cancel_pending, done.woken, done.due_at, done.records,
    done.error_code, done.error
  from (
    select
      appends -> (plain.n::int - 1) ->> 'task_id', plain.seq, plain.status, false, false, false, null::timestamptz,
      '[]'::jsonb, null, null, plain.n
    from unnest(made, made_seqs, statuses) plain (n, seq, status)
    union all
    select
      each.task_id, each.seq, each.status, each.unread, each.cancel_pending, each.woken, each.due_at, each.records,
      each.error_code, each.error, rest.places[each.ordinality]
    from noeta._all_but(appends, made) rest, noeta._append_each(rest.elements, false) with ordinality each
    where coalesce(cardinality(made), 0) < jsonb_array_length(appends)
  ) done (task_id, seq, status, unread, cancel_pending, woken, due_at, records, error_code, error, n)
  order by done.n;
end
$$;

comment on function noeta.append_many is
'Makes many appends in one call: a JSON array of `{"task_id", "epoch", "events", "patch"}`, each as for `append`.
Returns a row for each, in order. One that is refused changes nothing and has its SQLSTATE in `error_code`; the others
go ahead. It does not wait for locked rows: such an append gets `55P03`, and can be made again. A `patient`
call first waits for each lock for up to 100 ms, so keep those apart from the appends that must not be held up.';

-- sql/log/_append_each.sql
-- Makes appends by the general rules, and returns a row for each, as append_many does.
create or replace function noeta._append_each(appends jsonb, patient boolean)
returns table (
  task_id text, seq bigint, status text, unread boolean, cancel_pending boolean, woken boolean, due_at timestamptz,
  records jsonb, error_code text, error text
)
language plpgsql as $$
declare
  size int := jsonb_array_length(appends);
  tasks noeta._state[];
  busy boolean[];
begin
  if size = 0 then
    return;
  end if;

  -- One subtransaction a batch, not one an append. A batch that fails is halved until the culprits stand alone.
  begin
    tasks := noeta._append_all(appends, patient);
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
    task_id := case jsonb_typeof(appends -> 0 -> 'task_id') when 'string' then appends -> 0 ->> 'task_id' end;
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
      select false as is_busy, made.* from noeta._append_each((
        select coalesce(jsonb_agg(listed.append order by listed.n), '[]') from listed where not listed.is_busy
      ), false) with ordinality made
    )
    select
      listed.append ->> 'task_id', o.seq, o.status, o.unread, o.cancel_pending, o.woken, o.due_at, o.records,
      case when listed.is_busy then '55P03' else o.error_code end,
      case when listed.is_busy then format('task %s: another transaction has locked it, or its parent',
        listed.append ->> 'task_id') else o.error end
    from listed left join outcome o on o.is_busy = listed.is_busy and o.ordinality = listed.place
    order by listed.n;
  else
    return query select * from noeta._append_each(
      jsonb_path_query_array(appends, 'strict $[0 to $half - 1]', jsonb_build_object('half', size / 2)), false
    );
    return query select * from noeta._append_each(
      jsonb_path_query_array(appends, 'strict $[$half to last]', jsonb_build_object('half', size / 2)), false
    );
  end if;
end
$$;

-- sql/log/_append_all.sql
-- Applies a JSON array of appends, all or none, and returns their tasks as they then stand, in order. The outcome is
-- that of making every append's own changes first, and then every delivery. An impatient caller gets 55P03 rather
-- than wait for a row.
create or replace function noeta._append_all(appends jsonb, patient boolean) returns noeta._state[]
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
  task noeta._state;
  tasks noeta._state[];
  ended noeta._state[];
  freed_lanes bigint[];
begin
  -- Find every row that will be written, and lock them in order.
  for i in 0 .. last loop
    id := noeta._field('(none)', appends -> i, 'task_id', 'string', true) #>> '{}';
    append := noeta._printable(id, appends -> i);
    ids := array_append(ids, id);
    patch := noeta._object(
      id, 'the patch',
      coalesce(nullif(noeta._object(id, 'an append', append, '{task_id,epoch,events,patch}') -> 'patch', 'null'), '{}'),
      '{after_seq,begin,finish,children,deliver,timers,withdraw,labels,publish,protocol,snapshot,close_inbox,restart,
        wait,keep,park,end,release}'
    );
    if patch ?| '{end,park}' then
      ending_ids := array_append(ending_ids, id);
    end if;
    if patch -> 'deliver' <> 'null' then
      deliveries := deliveries || noeta._check_deliveries(noeta._field(id, patch, 'deliver', 'array'), id);
    end if;
  end loop;

  tasks := noeta._load_for_append(ids, ending_ids, deliveries, patient);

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
      select t.* into task from noeta._state t where t.task_id = ids[i];
      task.new_events := tasks[i].new_events;
      tasks[i] := task;
    end loop;
  end if;
  return tasks;
end
$$;

-- sql/log/_load_for_append.sql
-- Locks what appends will write: their tasks, whoever they deliver to, the parents of tasks that may end, and the
-- trees that an end or a Cancel reaches. Returns their tasks, in order.
create or replace function noeta._load_for_append(
  task_ids text[], ending_ids text[], deliveries noeta._delivery[], patient boolean
) returns noeta._state[]
language plpgsql as $$
declare
  tasks noeta._state[];
  task noeta._state;
  alone boolean := deliveries is null;
  wanted text[] := task_ids;
  trees text[];
begin
  -- With no waiting there is no lock order to keep, so the rows can be read first. Mostly they are all that is needed.
  if not patient then
    tasks := noeta._load(task_ids, patient => false);
    foreach task in array tasks loop
      if task.task_id is null or (ending_ids is not null and (task.parent_id is not null or task.has_children)) then
        alone := false;
      end if;
    end loop;
    if alone then
      return tasks;
    end if;
  elsif alone and ending_ids is null and cardinality(task_ids) = 1 then
    return noeta._load(task_ids, patient => true);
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
  return noeta._load(task_ids, patient => true);
end
$$;

-- sql/log/_apply.sql
-- Applies one append to a fenced task: everything but its deliveries, which come after the task is saved.
create or replace function noeta._apply(task noeta._state, events jsonb, patch jsonb) returns noeta._state
language plpgsql as $$
declare
  id text := task.task_id;
begin
  if task.seq <> (case when patch -> 'after_seq' <> 'null' then noeta._count(id, 'after_seq', patch -> 'after_seq') end)
  then
    raise 'task %: the log has moved: it is at seq %, not %', id, task.seq, patch -> 'after_seq'
      using errcode = 'NT004';
  end if;

  -- A stopped task has been adopted, and the holder's code fits.
  if task.stopped is not null and (events <> '[]' or jsonb_strip_nulls(patch) ?| '{begin,restart,wait,end}') then
    task := noeta._give_up_wait(task);
    task.stopped := null;
    perform noeta._tell('requests', '', id);
  end if;

  if patch -> 'begin' not in ('null', '[]') or patch -> 'finish' not in ('null', '[]') then
    task := noeta._track(task, noeta._field(id, patch, 'begin', 'array'), noeta._field(id, patch, 'finish', 'array'));
    -- A kept task that begins or finishes something is at work again.
    task.status := 'running';
    -- What is finished and logged will not be done again, so the task is in no loop of crashes.
    if task.seals > 0 and events <> '[]' and patch -> 'finish' not in ('null', '[]')
      and patch -> 'finish' @> jsonb_path_query_array(patch, '$.begin[*].id') then
      task.seals := 0;
    end if;
  end if;

  if events <> '[]' then
    task := noeta._log_events(task, events);
    if events @? '$[*] ? (exists(@.data.usage) || exists(@.data.cost))' then
      perform noeta._add_spent(task, events);
    end if;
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
    task := noeta._relabel(task, task.labels || noeta._field(id, patch, 'labels', 'object'));
  end if;
  if patch ? 'protocol' then
    task.protocol := greatest(task.protocol, noeta._protocol(id, patch));
  end if;
  if patch -> 'withdraw' not in ('null', '[]') then
    perform noeta._withdraw_requests(id, noeta._field(id, patch, 'withdraw', 'array'));
  end if;
  if patch ?| '{publish,close_inbox,restart}' then
    if patch -> 'publish' <> 'null' then
      perform noeta._publish(id, noeta._field(id, patch, 'publish', 'object'));
    end if;
    task.closed := task.closed or noeta._field(id, patch, 'close_inbox', 'boolean') is not distinct from 'true';
    if task.closed and task.unique_key is not null then
      perform noeta._free_key(task);
    end if;
    if patch -> 'restart' <> 'null' then
      task := noeta._restart(task, noeta._field(id, patch, 'restart', 'object'));
    end if;
  end if;
  return noeta._hand_back(task, patch, noeta._now());
end
$$;

-- sql/log/_hand_back.sql
-- Applies the one key of a patch that says how the claim goes on: wait, park, end or release.
create or replace function noeta._hand_back(task noeta._state, patch jsonb, now timestamptz) returns noeta._state
language plpgsql as $$
declare
  id text := task.task_id;
  wait jsonb := nullif(patch -> 'wait', 'null');
  park jsonb := nullif(patch -> 'park', 'null');
  ending jsonb := nullif(patch -> 'end', 'null');
  keep boolean := patch ? 'keep' and noeta._field(id, patch, 'keep', 'boolean') is not distinct from 'true';
  release boolean := patch ? 'release' and noeta._field(id, patch, 'release', 'boolean') is not distinct from 'true';
  reason text;
  notice text;
  cleanup boolean;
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
      task := noeta._drop_claim(noeta._land(noeta._touch(task, now)));
    elsif task.woken then
      perform noeta._tell('worker', task.holder, id);
    end if;
    -- A kept task with an activity in flight is still in the attempt that may be crashing.
    if task.in_flight is null then
      task.seals := 0;
    end if;

  elsif park is not null then
    park := noeta._payload(id, 'park', noeta._object(id, 'park', park, '{reason,text,in_doubt,cleanup,code}'));
    task := noeta._doubt(task, (
      select jsonb_agg('{"in_doubt_until": "resume"}' || noeta._check_activity(id, a))
      from jsonb_array_elements(noeta._field(id, park, 'in_doubt', 'array')) a
    ));
    reason := noeta._id(id, 'a park''s reason', park -> 'reason');
    notice := coalesce(noeta._field(id, park, 'text', 'string') #>> '{}', reason);
    cleanup := noeta._field(id, park, 'cleanup', 'boolean') is not distinct from 'true';
    if reason = 'code_changed' and task.in_doubt is null then
      return noeta._pass_on(task, noeta._id(id, 'code', park -> 'code', false), notice, cleanup, now);
    end if;
    return noeta._park(task, reason, notice, cleanup, now);

  elsif release and (task.status = 'running' or task.in_flight is not null) then
    task.interrupted := noeta._has_effect(task.in_flight);
    task := case when task.interrupted then task else noeta._land(task) end;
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
create or replace function noeta._log(task noeta._state, type text, data jsonb) returns noeta._state
language plpgsql immutable as $$
begin
  task.seq := task.seq + 1;
  task.new_events := task.new_events || (task.seq, type, data)::noeta._entry;
  return task;
end
$$;

-- sql/log/_log_events.sql
-- Checks a worker's events, and adds them to the task's new events.
create or replace function noeta._log_events(task noeta._state, events jsonb) returns noeta._state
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
    if noeta._is_kernels(type) then
      raise 'task %: only the kernel logs %', task.task_id, type using errcode = '22023';
    end if;
    task.seq := task.seq + 1;
    entries := array_append(entries, (task.seq, type, coalesce(event -> 'data', '{}'))::noeta._entry);
  end loop;
  task.new_events := entries;
  return task;
end
$$;

-- sql/log/_is_kernels.sql
-- Whether only the kernel may log events of this type.
create or replace function noeta._is_kernels(type text) returns boolean
language sql immutable as $$
  select type in (
    'TaskCreated', 'InputTaken', 'Waiting', 'TaskWoken', 'StepAttemptAbandoned', 'TaskEnded', 'core/sent', 'core/timer',
    'TaskRestarted', 'TaskRetried', 'TaskForked', 'TaskRewound'
  )
$$;

-- sql/log/_log_part.sql
-- The next part of a log, without what has been rewound: about 4 MiB, and at least one event. "seq" is the last in it.
create or replace function noeta._log_part(task_id text, after_seq bigint) returns table (seq bigint, events jsonb)
language sql stable as $$
  -- From rows, because jsonb_agg of jsonb_build_object encodes each event twice.
  select max(part.seq), coalesce(to_jsonb(array_agg((part.seq, part.type, part.data)::noeta._entry)), '[]')
  from (
    select
      coalesce(max(f.last_seq) filter (where f.first_seq <= after_seq + 1), after_seq) + 1 as first_seq,
      range_agg(int8range(f.first_seq, f.last_seq + 1)) as forgotten
    from noeta._forgotten f where f.task_id = _log_part.task_id and f.last_seq > after_seq
  ) log, lateral (
    select e.seq, e.type, e.data, sum(e.bytes + 64) over (order by e.seq rows unbounded preceding) as bytes
    from noeta._event e
    where e.task_id = _log_part.task_id and e.seq >= log.first_seq and e.seq < log.first_seq + 20000
      and (e.seq <@ log.forgotten) is not true
    order by e.seq
  ) part
  where part.bytes <= 4 * 1024 * 1024 or part.seq = log.first_seq
$$;

-- sql/log/_records.sql
-- The kernel's own records among a task's new events, for a holder that goes on and has to fold them.
create or replace function noeta._records(task noeta._state) returns jsonb
language plpgsql stable as $$
declare
  entry noeta._entry;
  records jsonb[] := array[]::jsonb[];
begin
  if task.holder is not null and task.new_events is not null then
    foreach entry in array task.new_events loop
      if entry.type in ('core/sent', 'core/timer', 'Waiting', 'TaskRestarted') then
        records := array_append(records, to_jsonb(entry));
      end if;
    end loop;
  end if;
  return to_jsonb(records);
end
$$;

-- sql/plain/_claim_plain.sql
-- Claims locked, ready tasks if all of them are plain, and otherwise none. A plain one is small, lost no worker, was
-- never rewound, has no timer due, and has either no wait or one that is met. This is _grant and _take for them.
create or replace function noeta._claim_plain(task_ids text[], worker text, lease interval)
returns table (
  task_id text, kind text, epoch bigint, seq bigint, inputs jsonb, snapshot jsonb, events jsonb, more boolean,
  cancelled boolean, kept_lost boolean, seals int, unattended boolean,
  snapshot_seq bigint, parent_id text, root_id text, depth int, lease_until timestamptz, now timestamptz, bytes bigint,
  tenant text, context jsonb
)
language plpgsql as $$
declare
  moment timestamptz := noeta._now();
  stamp text := noeta._iso(moment);
  -- Only an epoch that comes from the clock is sure not to be given again, if a crash loses this claim.
  new_epoch bigint := (date_part('epoch', clock_timestamp()) * 1e6)::bigint;
begin
  return query
  with found as materialized (
    select
      p.n, t.place, t.seq, log.events, inbox.items, log.bytes + coalesce(inbox.bytes, 0) as bytes,
      case when inbox.items is not null then
        jsonb_build_object('through', t.inbox_seq, 'at', stamp, 'items', inbox.items)
      end as taken,
      case when t.met_seq is not null then
        jsonb_build_object('wait_seq', t.wait_seq, 'inbox_seq', t.met_seq)
      end as woken
    from unnest(task_ids) with ordinality p (task_id, n),
      lateral (
        select t.ctid as place, t.seq, t.log_from, t.inbox_seq, t.taken_seq, t.wait_seq, t.met_seq from noeta._task t
        where t.task_id = p.task_id and not t.interrupted and t.seals = 0 and t.snapshot_seq is null
          and t.seq < t.log_from + 64 and not (t.holds and t.lane <> 0)
          and t.inbox_read_seq = t.taken_seq and t.inbox_seq <= t.taken_seq + 16 and t.epoch < new_epoch
          and (t.wait_seq is null or t.met_seq is not null) and (least(t.deadline, t.timer_at) <= moment) is not true
        offset 0
      ) t,
      lateral (
        select
          array_agg((e.seq, e.type, e.data)::noeta._entry) filter (where e.bytes <= 8192) as events,
          sum(e.bytes) as bytes, max(e.bytes) as largest, bool_or(e.type = 'TaskRewound') as is_rewound
        from (select * from noeta._event e where e.task_id = p.task_id and e.seq >= t.log_from order by e.seq) e
      ) log,
      lateral (
        select
          jsonb_agg(
            i.item || jsonb_build_object('seq', i.seq, 'sender', i.sender)
            || case when i.wake then '{}' else '{"wake": false}' end::jsonb
          ) filter (where i.bytes <= 8192) as items,
          sum(i.bytes) as bytes, max(i.bytes) as largest
        from (
          select * from noeta._inbox i
          where t.inbox_seq > t.taken_seq and i.task_id = p.task_id and i.seq > t.taken_seq order by i.seq
        ) i
      ) inbox
    where greatest(log.largest, inbox.largest) <= 8192 and log.bytes + coalesce(inbox.bytes, 0) <= 64 * 1024
      and not log.is_rewound
  ),

  granted as (
    update noeta._task t set
      status = 'running', holder = worker, epoch = new_epoch, lease_until = moment + lease,
      seq = t.seq + num_nonnulls(f.taken, f.woken), taken_seq = t.inbox_seq, handed_seq = t.inbox_seq,
      wait_seq = null, wait_only = false, idle = false, deadline = null, blockers = null, met_seq = null, woken = false
    from found f
    where t.ctid = f.place and (select count(*) from found) = cardinality(task_ids)
    returning
      f.n, f.seq as seq_before, f.events, f.items, f.taken, f.woken, f.bytes, t.task_id, t.kind, t.epoch, t.seq,
      t.cancel_seq, t.kept_lost, t.seals, t.unattended, t.parent_id, t.root_id, t.depth, t.tenant, t.context,
      case when t.watched_until > moment and t.seq > f.seq then noeta._tell('task', t.task_id, t.task_id) end
  ),

  logged as (
    insert into noeta._event (task_id, seq, type, data, epoch, at, bytes)
    select g.task_id, e.seq, e.type, e.data, g.epoch, moment, octet_length(e.data::text)
    from granted g,
      lateral (values (g.seq_before + 1, 'InputTaken', g.taken), (g.seq, 'TaskWoken', g.woken)) e (seq, type, data)
    where g.seq > g.seq_before and e.data is not null
  )

  select
    g.task_id, g.kind, g.epoch, g.seq, coalesce(g.items, '[]'), null::jsonb,
    to_jsonb(case when g.seq = g.seq_before then g.events else g.events || array_remove(array[
      case when g.taken is not null then (g.seq_before + 1, 'InputTaken', g.taken)::noeta._entry end,
      case when g.woken is not null then (g.seq, 'TaskWoken', g.woken)::noeta._entry end
    ], null) end),
    false, g.cancel_seq is not null, g.kept_lost, g.seals::int, g.unattended,
    null::bigint, g.parent_id, g.root_id, g.depth::int, moment + lease, moment, g.bytes, g.tenant, g.context
  from granted g order by g.n;
end
$$;

-- sql/plain/_append_plain.sql
-- Makes those appends that are plain, and returns their places in the array, with the tasks' new seq and status.
--
-- A plain one is by the holder of a running task that has nothing unread, no wait, no cancel, no key and no lost
-- attempt. It logs small events, none of which is a model call's, and does at most one more thing: begins the only
-- activity, finishes that, waits for one signal, or completes a task with no relatives. This is _fence and _apply for
-- those. It never waits or raises.
create or replace function noeta._append_plain(appends jsonb) returns table (n bigint, seq bigint, status text)
language plpgsql as $$
declare
  moment timestamptz := noeta._now();
begin
  return query
  with asked as materialized (
    select
      a.n, a.append ->> 'task_id' as task_id, a.append ->> 'epoch' as epoch, patch ->> 'after_seq' as after_seq,
      coalesce(a.append -> 'events', '[]') as events, patch ->> 'protocol' as protocol, action,
      action #> '{begin,0}' as begun, action -> 'wait' as wait, action -> 'end' as ending
    from jsonb_array_elements(appends) with ordinality a (append, n),
      lateral (select a.append -> 'patch' as patch offset 0) p,
      lateral (
        select case when jsonb_typeof(patch) = 'object' then patch - '{after_seq,protocol}'::text[] end as action
        offset 0
      ) q
    where case when action is not null and noeta._is_small(a.append) then
      a.append - '{task_id,epoch,events,patch}'::text[] = '{}'
      and jsonb_typeof(a.append -> 'task_id') = 'string' and jsonb_typeof(a.append -> 'epoch') = 'number'
      and jsonb_typeof(patch -> 'after_seq') = 'number'
      and coalesce((patch -> 'protocol')::text, '1') in ('1', '2', '3')
      and coalesce(jsonb_typeof(a.append -> 'events'), 'array') = 'array'
    end
  ),

  plain as materialized (
    select asked.*, t.place, t.seq, t.ending_ok
    from asked, lateral (
      select
        t.ctid as place, t.seq, t.in_flight,
        t.parent_id is null and not t.has_children and t.timer_at is null and t.snapshot_seq is null
        and t.held_lane is null and t.unique_key is null as ending_ok
      from noeta._task t
      where t.task_id = asked.task_id and t.epoch::text = asked.epoch and t.seq::text = asked.after_seq
        and (t.status = 'running' and t.lease_until > moment and t.lane = 0 and t.seals = 0
          and t.inbox_seq = t.handed_seq and not (t.has_requests or t.kept)
          and num_nonnulls(t.wait_seq, t.cancel_seq, t.stopped, t.in_doubt) = 0) is true
      for no key update skip locked
    ) t
    where case
      when asked.action = '{}' then true
      when jsonb_typeof(asked.ending) = 'object' then
        t.ending_ok and asked.action - 'end' = '{}' and asked.ending - 'result' = '{"outcome": "completed"}'
      when jsonb_typeof(asked.wait) = 'object' then
        asked.action - 'wait' in ('{}', '{"keep": false}') and noeta._is_name(asked.wait #> '{ids,0}')
        and asked.wait
          = jsonb_build_object('on', 'signal', 'ids', jsonb_build_array(asked.wait #> '{ids,0}'), 'only', true)
      when jsonb_typeof(asked.begun) = 'object' then
        t.in_flight is null and asked.action = jsonb_build_object('begin', jsonb_build_array(asked.begun))
        and asked.begun - '{id,name,effect}'::text[] = '{"cleanup": false, "in_doubt_until": "resume"}'
        and noeta._is_name(asked.begun -> 'id') and noeta._is_name(asked.begun -> 'name')
        and jsonb_typeof(asked.begun -> 'effect') = 'boolean'
      else
        t.in_flight -> 1 is null and t.in_flight -> 0 ? 'id'
        and asked.action = jsonb_build_object('finish', jsonb_build_array(t.in_flight #> '{0,id}'))
    end and (asked.events = '[]' or not exists (
      select from jsonb_array_elements(asked.events) e
      where case when jsonb_typeof(e) = 'object' then
        e - '{type,data}'::text[] = '{}' and noeta._is_name(e -> 'type') and not noeta._is_kernels(e ->> 'type')
        and not noeta._is_model_call(e ->> 'type')
      end is not true
    ))
  ),

  written as (
    update noeta._task t set
      seq = t.seq + jsonb_array_length(p.events) + num_nonnulls(p.wait, p.ending),
      protocol = greatest(t.protocol, p.protocol::smallint),
      in_flight = case
        when p.begun is not null then jsonb_build_array(p.begun - 'cleanup') when p.action = '{}' then t.in_flight
      end,
      baseline_seq = case when p.begun is not null then t.seq else t.baseline_seq end,
      status = case when p.ending is not null then 'ended' when p.wait is not null then 'waiting' else t.status end,
      outcome = p.ending ->> 'outcome',
      ended_at = case when p.ending is not null then moment end,
      holder = case when coalesce(p.wait, p.ending) is null then t.holder end,
      lease_until = case when coalesce(p.wait, p.ending) is null then t.lease_until end,
      ready_at = case when coalesce(p.wait, p.ending) is null then t.ready_at end,
      inbox_read_seq = case when coalesce(p.wait, p.ending) is null then t.inbox_read_seq else t.handed_seq end,
      kept_lost = t.kept_lost and p.wait is null,
      wait_seq = case when p.wait is not null then t.seq + jsonb_array_length(p.events) + 1 end,
      wait_only = p.wait is not null,
      timeout_at = case when p.ending is null then t.timeout_at end,
      active_at = case when coalesce(p.wait, p.ending) is null then t.active_at else moment end
    from plain p where t.ctid = p.place
    returning
      p.n, p.seq as seq_before, p.events, p.wait, p.ending, t.task_id, t.epoch, t.seq, t.status,
      case when t.watched_until > moment and t.seq > p.seq then noeta._tell('task', t.task_id, t.task_id) end as told,
      case when t.labels <> '{}' and t.holder is null then noeta._relist(t.task_id, moment) end
  ),

  logged as (
    insert into noeta._event (task_id, seq, type, data, epoch, at, bytes)
    select w.task_id, e.seq, e.type, e.data, w.epoch, moment, octet_length(e.data::text)
    from written w, lateral (
      select w.seq_before + given.n, given.event ->> 'type', coalesce(given.event -> 'data', '{}')
      from jsonb_array_elements(w.events) with ordinality given (event, n) where w.events <> '[]'
      union all
      select w.seq, 'Waiting', w.wait where w.wait is not null
      union all
      select w.seq, 'TaskEnded', '{"result": null, "usage": null}' || w.ending where w.ending is not null
    ) e (seq, type, data)
  )

  select w.n, w.seq, w.status from written w;
end
$$;

-- sql/plain/_deliver_plain.sql
-- Makes those deliveries that are plain, and returns their places in the array, with their inbox seqs.
--
-- A plain one is a small, waking signal to a task that nobody holds, and that waits for signals of that name
-- alone. No other in the array is for that task. This is _receive for those. It never waits or raises.
create or replace function noeta._deliver_plain(deliveries jsonb) returns table (n bigint, seq bigint)
language plpgsql as $$
declare
  moment timestamptz := noeta._now();
  sent_by jsonb := noeta._sender();
  scope text := noeta._scope();
  queues text[];
  places bigint[];
  seqs bigint[];
begin
  with asked as materialized (
    select
      d.n, d.task_id, '{"data": null}' || (d.delivery -> 'item') as item, d.delivery ->> 'dedupe_key' as dedupe_key
    from (
      select d.*, d.delivery ->> 'task_id' as task_id, count(*) over (partition by d.delivery -> 'task_id') as alike
      from jsonb_array_elements(deliveries) with ordinality d (delivery, n)
      where jsonb_typeof(d.delivery -> 'task_id') = 'string'
    ) d
    where case when d.alike = 1 and jsonb_typeof(d.delivery -> 'item') = 'object' and noeta._is_small(d.delivery) then
      d.delivery - '{task_id,item,dedupe_key,wake,missing_ok}'::text[] = '{}'
      and coalesce(d.delivery -> 'wake', 'null') in ('null', 'true')
      and coalesce(d.delivery -> 'missing_ok', 'null') in ('null', 'true', 'false')
      and (d.delivery -> 'item') - '{name,data}'::text[] = '{"type": "External"}'
      and jsonb_typeof(d.delivery #> '{item,name}') = 'string'
      and (
        d.delivery ->> 'dedupe_key' is null or noeta._is_name(d.delivery -> 'dedupe_key')
        and split_part(d.delivery ->> 'dedupe_key', ':', 1) not in ('answer', 'child', 'timer')
      )
    end
  ),

  plain as materialized (
    select asked.*, t.place from asked, lateral (
      select t.ctid as place from noeta._task t
      where t.task_id = asked.task_id
        and (t.status = 'waiting' and t.holder is null and t.stopped is null and t.met_seq is null) is true
        and not (t.woken or t.closed) and (scope is null or t.tenant is not distinct from scope)
        and (
          select e.data ->> 'on' = 'signal' and e.data -> 'ids' ? (asked.item ->> 'name')
          from noeta._event e where e.task_id = t.task_id and e.seq = t.wait_seq
        )
        and (asked.dedupe_key is null or noeta._first_seq(t.task_id, asked.dedupe_key) is null)
      for no key update skip locked
    ) t
  ),

  -- A row that has changed since this statement began is not at its place, as far as the statement can see.
  woken as (
    update noeta._task t set
      inbox_seq = t.inbox_seq + 1, met_seq = t.inbox_seq + 1, woken = true,
      status = 'ready', ready_at = least(moment, t.ready_at)
    from plain p where t.ctid = p.place
    returning p.n, p.item, p.dedupe_key, t.task_id, t.inbox_seq, t.queue
  ),

  received as (
    insert into noeta._inbox (task_id, seq, item, dedupe_key, wake, sender, at, bytes)
    select w.task_id, w.inbox_seq, w.item, w.dedupe_key, true, sent_by, moment, octet_length(w.item::text) from woken w
  )

  select array_agg(w.n), array_agg(w.inbox_seq), array_agg(distinct w.queue) into places, seqs, queues from woken w;

  for i in 1 .. coalesce(cardinality(queues), 0) loop
    perform noeta._notify(noeta._channel('queue', queues[i]), 'ready');
  end loop;
  return query select unnest(places), unnest(seqs);
end
$$;

-- sql/plain/_is_small.sql
-- Whether JSON is surely within every limit. 4 kB of tiny numbers print as less than 8 MiB, and 2 kB have no
-- room for 256 levels. It is only stable, as pg_column_size is, since Postgres would not inline it otherwise.
create or replace function noeta._is_small(value jsonb) returns boolean
language sql stable as $$
  select case
    when pg_column_size(value) > 4096 then false
    when value @? 'strict $.** ? (@.type() == "number" && @.abs() >= 1e20)' then false
    else pg_column_size(value) < 2048 or not value @? 'strict $.**{64}'
  end
$$;

-- sql/plain/_is_name.sql
-- Whether _id would accept this.
create or replace function noeta._is_name(value jsonb) returns boolean
language sql immutable as $$
  select jsonb_typeof(value) = 'string' and octet_length(value #>> '{}') between 1 and 512
$$;

-- sql/plain/_all_but.sql
-- The elements of a JSON array that are not at these places, and where they were.
create or replace function noeta._all_but(batch jsonb, made bigint[]) returns table (places bigint[], elements jsonb)
language sql immutable as $$
  select array_agg(b.n order by b.n), jsonb_agg(b.element order by b.n)
  from jsonb_array_elements(batch) with ordinality b (element, n) where b.n not in (select unnest(made))
$$;

-- sql/waits/matches_wake.sql
create or replace function noeta.matches_wake(wait jsonb, item jsonb) returns boolean
language plpgsql stable as $$
declare
  type text := item ->> 'type';
  arms jsonb;
begin
  if type = 'Cancel' then
    return true;
  elsif type = 'TimerFired' and noeta._time('(none)', 'fire_at', item -> 'fire_at')
    >= noeta._time('(none)', 'until', wait -> 'until') then
    return true;
  elsif wait ->> 'on' = 'any' and jsonb_typeof(wait -> 'of') = 'array' then
    arms := wait -> 'of';
    for i in 0 .. jsonb_array_length(arms) - 1 loop
      if noeta.matches_wake(arms -> i, item) then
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
create or replace function noeta._wait(task noeta._state, wait jsonb) returns noeta._state
language plpgsql as $$
declare
  refusal text;
begin
  if task.stopped is not null then
    null;
  elsif task.cancel_seq <= task.taken_seq then
    refusal := case
      when wait @> '{"on": "timer", "cleanup": true}'
        then noeta._cleanup_ended(task, greatest(noeta._now(), noeta._time(task.task_id, 'until', wait -> 'until')))
      else 'it is cancelled, so it can only clean up and end'
    end;
    if refusal is not null then
      raise 'task %: %', task.task_id, refusal using errcode = 'NT007';
    end if;
  elsif task.in_doubt is not null then
    raise 'task %: it cannot wait with "%" in doubt: finish that, or park', task.task_id, task.in_doubt -> 0 ->> 'name'
      using errcode = '22023';
  end if;

  -- A wait that is still open has been tried against every item already.
  if task.wait_seq is null or task.stopped is not null or wait <> noeta._logged_wait(task.task_id, task.wait_seq) then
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
create or replace function noeta._begin_wait(task noeta._state, wait jsonb) returns noeta._state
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
    task.deadline := noeta._check_arm(id, noeta._object(id, 'a wait', wait, '{on,ids,until,detail,only,cleanup}'));
    awaited := array[wait ->> 'on'];
  end if;

  if wait ? 'cleanup' then
    perform noeta._field(id, wait, 'cleanup', 'boolean');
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
    if task.log_from > 1 then
      perform noeta._check_unheard(task, wait);
    end if;
    task := noeta._await_children(task, wait);
  end if;
  return task;
end
$$;

-- sql/waits/_try_unread.sql
-- Applies to a task's unread items the rule that _receive applies to later ones.
create or replace function noeta._try_unread(task noeta._state, wait jsonb) returns noeta._state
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

-- sql/waits/_logged_wait.sql
-- The task's open wait, which lives in the log. It is a copy: the stored value would be decompressed at each use.
create or replace function noeta._logged_wait(task_id text, wait_seq bigint) returns jsonb
language plpgsql stable as $$
declare
  wait jsonb;
begin
  select e.data #> '{}' into wait from noeta._event e where e.task_id = _logged_wait.task_id and e.seq = wait_seq;
  return wait;
end
$$;

-- sql/waits/_meets.sql
-- Whether one item meets the task's wait by itself. A child's end does not: see _await_children.
create or replace function noeta._meets(task noeta._state, wait jsonb, item jsonb, wake boolean, sender jsonb) returns boolean
language plpgsql stable as $$
begin
  -- A quiet item does not meet a wait on input, but may meet one beside it.
  if task.idle and not wake then
    return noeta.matches_wake(
      jsonb_build_object('on', 'any', 'of', jsonb_path_query_array(wait, '$.of[*] ? (@.on != "input")')), item
    );
  end if;

  return case
    when noeta._awaits_resume(task) and task.stopped is not null then noeta._is_full_cancel(item)
    when item ? 'resume' and task.in_doubt is not null then false
    when task.stopped is not null and item ->> 'type' = 'Say' then wake and not sender ? 'task_id'
    when item ->> 'type' = 'ChildEnded' and not task.idle then false
    else noeta.matches_wake(wait, item)
  end;
end
$$;

-- sql/waits/_due_at.sql
-- When the open wait falls due: at its deadline or, if the task is idle, its first named timer.
create or replace function noeta._due_at(task noeta._state) returns timestamptz
language sql immutable as $$
  select least(task.deadline, case when task.idle then task.timer_at end)
$$;

-- sql/waits/_settle.sql
-- Gives a waiting task its status and ready_at: it is ready if it has been woken or is due, unless it is kept.
create or replace function noeta._settle(task noeta._state, now timestamptz) returns noeta._state
language plpgsql as $$
begin
  task.ready_at := noeta._due_at(task);

  if task.woken and task.stopped is not null then
    task.stopped := null;
    perform noeta._tell('requests', '', task.task_id);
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
create or replace function noeta._close_wait(task noeta._state) returns noeta._state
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

-- sql/waits/_give_up_wait.sql
-- Closes a held task's wait, if it has one, though nothing has met it. Any waking item that is untaken then counts.
create or replace function noeta._give_up_wait(task noeta._state) returns noeta._state
language plpgsql stable as $$
begin
  task := noeta._close_wait(task);
  task.woken := exists (select from noeta._inbox i where i.task_id = task.task_id and i.seq > task.taken_seq and i.wake);
  return task;
end
$$;

-- sql/requests/_set_requests.sql
-- Makes the task's open requests exactly those that its new wait names.
create or replace function noeta._set_requests(task noeta._state, wait jsonb) returns noeta._state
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
    perform noeta._tell('requests', '', task.task_id);
  end if;
  return task;
end
$$;

-- sql/requests/_open_request.sql
-- Opens a request, or carries one over into a new wait. What a person is shown never changes; the deadline may.
create or replace function noeta._open_request(task noeta._state, request_id text, kind text, detail jsonb, until timestamptz)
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
    perform noeta._tell('requests', '', task.task_id);
  elsif earlier.closed_seq <= task.taken_seq or earlier.kind <> kind then
    raise 'task %: request id % has been used', task.task_id, request_id
      using errcode = '22023', hint = 'An id names one request for life. Ask again under a new id.';
  elsif earlier.until is distinct from until then
    update noeta._request r set until = _open_request.until
    where r.task_id = task.task_id and r.request_id = _open_request.request_id;
  end if;
end
$$;

-- sql/requests/_accept_answer.sql
-- Closes the open request that an Answer fits, in the name of the task's next item, and returns the item to store.
create or replace function noeta._accept_answer(task noeta._state, item jsonb) returns jsonb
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

  perform noeta._tell('requests', '', task.task_id);
  return item;
end
$$;

-- sql/requests/_note_edit.sql
-- Checks the data of an "allow". If the request is for a tool's call, its "arguments" are to run in that one's place.
create or replace function noeta._note_edit(task noeta._state, item jsonb) returns noeta._state
language plpgsql stable as $$
declare
  data jsonb := item -> 'data';
  asked jsonb;
  stray text;
begin
  select r.detail into asked from noeta._request r
  where r.task_id = task.task_id and r.request_id = item ->> 'request_id' and r.detail ? 'tool';
  if not found then
    return task;
  elsif jsonb_typeof(data -> 'arguments') = 'object' then
    return noeta._needs_protocol_2(task, 'an edited call');
  elsif data -> 'arguments' is not null then
    raise 'task %: the edited arguments must be a JSON object, not %', task.task_id, jsonb_typeof(data -> 'arguments')
      using errcode = '22023';
  end if;

  -- An edit in another shape must not pass for a note, and let the original run.
  if jsonb_typeof(data) = 'object' then
    select format('has "%s"', left(f.key, 100)) into stray from jsonb_each(data) f
    where lower(f.key) in ('args', 'arguments')
      or (f.key not in ('note', 'reason') and asked -> 'arguments' -> f.key <> f.value);
  elsif noeta._trim(data #>> '{}') ~ '^[{][[:space:]]*"arguments"' then
    stray := 'is a string of JSON';
  end if;
  if stray is not null then
    raise 'task %: the answer''s data %, which would change nothing: an edit is the object {"arguments": {...}}',
      task.task_id, stray using errcode = '22023';
  end if;
  return task;
end
$$;

-- sql/requests/_read_answers.sql
-- Checks an Answer's data against a request's questions, and returns every answer in the one full form.
create or replace function noeta._read_answers(request noeta._request, data jsonb) returns jsonb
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
  elsif request.detail -> 'free' = 'true' and jsonb_array_length(questions) = 1 and jsonb_typeof(data) <> 'null'
    and data -> 'answers' -> (questions -> 0 ->> 'id') is null then
    answers := jsonb_build_object(questions -> 0 ->> 'id', jsonb_build_object('other', data::text));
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
-- A plain string selects the option of that label or, in a multiple choice, those that it lists. Any other is "other".
create or replace function noeta._read_answer(task_id text, question jsonb, answer jsonb) returns jsonb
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
    selected := nullif(jsonb_build_array(noeta._read_answer_label(task_id, what, labels, typed)), '[null]');
    if selected is null and question -> 'multiSelect' = 'true' then
      selected := noeta._read_answer_list(task_id, what, labels, typed);
    end if;
    answer := case
      when selected is null then jsonb_build_object('other', typed) else jsonb_build_object('selected', selected)
    end;
  end if;

  answer := noeta._object(task_id, what, answer, '{selected,other}');
  selected := coalesce(noeta._field(task_id, answer, 'selected', 'array'), '[]');
  other := noeta._field(task_id, answer, 'other', 'string') #>> '{}';

  if not labels @> selected then
    select jsonb_agg(coalesce(to_jsonb(noeta._read_answer_label(task_id, what, labels, s.one #>> '{}')), s.one))
    into selected from jsonb_array_elements(selected) s (one);
  end if;

  if not labels @> selected then
    raise 'task %: % selects %, but the options are %', task_id, what, left(selected::text, 200), labels
      using errcode = '22023';
  elsif jsonb_array_length(selected) > 1 and question -> 'multiSelect' is distinct from 'true' then
    raise 'task %: % may select only one option', task_id, what using errcode = '22023';
  elsif selected = '[]' and coalesce(other, '') !~ '[^[:space:]]' then
    raise 'task %: % is empty', task_id, what using errcode = '22023';
  end if;
  return jsonb_build_object('selected', selected, 'other', other);
end
$$;

-- sql/requests/_read_answer_label.sql
-- Returns the label that a person meant, whatever its case, padding or spaces around commas, or null if there is none.
create or replace function noeta._read_answer_label(task_id text, what text, labels jsonb, typed text) returns text
language plpgsql stable as $$
declare
  comma constant text := '[[:space:]]*,[[:space:]]*';
  tidy text;
  folded text;
  closest text[];
begin
  if labels ? typed then
    return typed;
  end if;
  tidy := regexp_replace(noeta._trim(typed), comma, ',', 'g');
  -- Longer than any spelling of a label.
  if length(tidy) > 4 * length(labels::text) then
    return null;
  end if;
  folded := noeta._casefold(tidy);

  select array_agg(distinct label) into closest
  from jsonb_array_elements_text(labels) label, regexp_replace(noeta._trim(label), comma, ',', 'g') written
  where lower(written) = lower(tidy) or noeta._casefold(written) = folded
  group by written = tidy, lower(written) = lower(tidy)
  order by written = tidy desc, lower(written) = lower(tidy) desc
  limit 1;

  if cardinality(closest) > 1 then
    raise 'task %: % could mean any of %', task_id, what, to_jsonb(closest)
      using errcode = '22023', hint = 'Write the option exactly as it is shown.';
  end if;
  return closest[1];
end
$$;

-- sql/requests/_read_answer_list.sql
-- Returns the labels in a list such as "eu, us", or null if any of it is no label. A label may itself have commas.
create or replace function noeta._read_answer_list(task_id text, what text, labels jsonb, typed text) returns jsonb
language plpgsql stable as $$
declare
  separator constant text := e'[,;\n]';
  widest int := (select max(cardinality(regexp_split_to_array(l, separator))) from jsonb_array_elements_text(labels) l);
  parts text[];
  -- Element n has up to two ways to read the first n parts.
  readings jsonb[] := '[0:0]={"[[]]"}'::jsonb[];
  label text;
begin
  if widest is null or length(typed) > 4 * length(labels::text) + 1000 then
    return null;
  end if;
  -- Each part keeps the separator that ends it.
  parts := array(select (regexp_matches(typed || ',', e'[^,;\n]*[,;\n]', 'g'))[1]);

  for upto in 1 .. cardinality(parts) loop
    if noeta._trim(left(parts[upto], -1)) = '' then
      readings[upto] := readings[upto - 1];
      continue;
    end if;
    for since in greatest(upto - widest, 0) .. upto - 1 loop
      continue when readings[since] is null;
      label := noeta._read_answer_label(task_id, what, labels, left(array_to_string(parts[since + 1:upto], ''), -1));
      continue when label is null;
      readings[upto] := (
        select jsonb_agg(reading) from (
          select jsonb_array_elements(readings[upto])
          union
          select case when earlier ? label then earlier else earlier || to_jsonb(label) end
          from jsonb_array_elements(readings[since]) earlier
          limit 2
        ) ways (reading)
      );
    end loop;
  end loop;

  if jsonb_array_length(readings[cardinality(parts)]) > 1 then
    raise 'task %: % could mean % or %, since an option has a comma in it',
      task_id, what, readings[cardinality(parts)] -> 0, readings[cardinality(parts)] -> 1
      using errcode = '22023', hint = 'Send the options as a list: {"answers": {"<id>": {"selected": [...]}}}.';
  end if;
  return nullif(readings[cardinality(parts)] -> 0, '[]');
end
$$;

-- sql/requests/_close_requests.sql
-- Closes open requests in the name of the task's newest item: all of them, or those whose deadline is due by then.
create or replace function noeta._close_requests(task noeta._state, due_by timestamptz default null) returns void
language plpgsql as $$
begin
  update noeta._request r set closed_seq = task.inbox_seq
  where r.task_id = task.task_id and r.closed_seq is null and (due_by is null or r.until <= due_by);
  if found then
    perform noeta._tell('requests', '', task.task_id);
  end if;
end
$$;

-- sql/requests/_withdraw_requests.sql
-- Closes requests that the holder no longer wants answered, without waiting for a wait that leaves them out.
create or replace function noeta._withdraw_requests(task_id text, ids jsonb) returns void
language plpgsql as $$
declare
  named text[] := array(select noeta._id(task_id, 'each id in withdraw', id) from jsonb_array_elements(ids) id);
begin
  update noeta._request r set closed_seq = 0
  where r.task_id = _withdraw_requests.task_id and r.closed_seq is null and r.request_id = any(named);
  if found then
    perform noeta._tell('requests', '', task_id);
  end if;
end
$$;

-- sql/children/_spawn.sql
-- Creates a task's children. They share its root unless they are detached, and its queue unless they name another.
create or replace function noeta._spawn(task noeta._state, children jsonb) returns noeta._state
language plpgsql as $$
declare
  child jsonb;
  twice text;
  is_detached boolean;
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

  if children -> 1 is not null then
    select c ->> 'task_id' into twice from jsonb_array_elements(children) c
    where c ->> 'task_id' is not null group by 1 having count(*) > 1 limit 1;
    if found then
      raise 'task %: two of its children have the id %', task.task_id, left(twice, 512) using errcode = '22023';
    end if;
  end if;

  for i in 0 .. jsonb_array_length(children) - 1 loop
    child := noeta._object(
      task.task_id, 'a child', children -> i,
      '{task_id,kind,input,queue,group,unattended,labels,priority,concurrency,timeout,detached,must_be_new}'
    );
    is_detached := false;
    if child ?| '{detached,must_be_new}' then
      is_detached := noeta._field(task.task_id, child, 'detached', 'boolean') is not distinct from 'true';
      if noeta._field(task.task_id, child, 'must_be_new', 'boolean') = 'true'
        and exists (select from noeta._task t where t.task_id = child ->> 'task_id') then
        raise 'task %: cannot create child %: a task has that id already', task.task_id, child ->> 'task_id'
          using errcode = '22023';
      end if;
      child := child - '{detached,must_be_new}'::text[];
    end if;

    -- A fork has heard of the ends of its original's children. A second end under one of those ids would be a repeat.
    if task.taken_seq > 0 and not is_detached then
      if noeta._first_seq(task.task_id, 'child:' || (child ->> 'task_id')) is not null
        and not exists (select from noeta._task t where t.task_id = child ->> 'task_id') then
        raise 'task %: cannot create child %: its past has a child with that id', task.task_id, child ->> 'task_id'
          using errcode = '22023';
      end if;
    end if;
    perform noeta._create_task(
      case when is_detached then child - 'group' else child end, case when not is_detached then task end, task
    );
    task.has_children := task.has_children or not is_detached;
  end loop;
  return case when task.wait_seq is null then task else noeta._recount_groups(task) end;
end
$$;

-- sql/children/_check_unheard.sql
-- Refuses a wait on a child whose end the task took before its restart: prune may delete that while the wait needs it.
create or replace function noeta._check_unheard(task noeta._state, wait jsonb) returns void
language plpgsql stable as $$
declare
  -- A restart in this very append is not in the log yet.
  through bigint := coalesce((
    select (e.data -> 'through')::bigint from noeta._event e where e.task_id = task.task_id and e.seq = task.log_from
  ), task.taken_seq);
  heard text;
begin
  select id into heard
  from jsonb_array_elements(noeta._arms(wait)) arm, jsonb_array_elements_text(arm -> 'ids') id
  where arm ->> 'on' = 'children' and noeta._first_seq(task.task_id, 'child:' || id) <= through
  limit 1;
  if found then
    raise 'task %: cannot wait on %, whose end it took before it restarted', task.task_id, heard using errcode = '22023';
  end if;
end
$$;

-- sql/children/_await_children.sql
-- Meets the wait if some set of children that it names has all reported. Otherwise picks, for each set, one child
-- that has not: a blocker. Only a blocker's end can meet the wait, so every other end costs the same however many
-- children there are. The first blocker is the last child, which is likely to end last. Later ones are picked at
-- random, and so replaced about ln(n) times, in whatever order children end.
create or replace function noeta._await_children(task noeta._state, wait jsonb) returns noeta._state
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
create or replace function noeta._recount_groups(task noeta._state) returns noeta._state
language plpgsql as $$
declare
  wait jsonb := noeta._logged_wait(task.task_id, task.wait_seq);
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
create or replace function noeta._report_ends(tasks noeta._state[]) returns void
language plpgsql as $$
declare
  task noeta._state;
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
        ) || (ending - '{outcome,unread,fault}'::text[]),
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

-- sql/timers/_set_timers.sql
-- Sets, replaces and clears named timers, and logs core/timer for each.
create or replace function noeta._set_timers(task noeta._state, timers jsonb) returns noeta._state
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
create or replace function noeta._fire_timers(task noeta._state, now timestamptz) returns noeta._state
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
create or replace function noeta._fire(task noeta._state, name text, text text, fire_at timestamptz, set_seq bigint)
returns noeta._state
language sql as $$
  select noeta._receive(task, (
    task.task_id,
    jsonb_build_object('type', 'TimerFired', 'name', name, 'text', text, 'fire_at', noeta._iso(fire_at)),
    format('timer:%s:%s', name, set_seq), true, false, noeta._sender(task.task_id)
  )::noeta._delivery)
$$;

-- sql/recovery/sweep.sql
create or replace function noeta.sweep(max_tasks int default 1000) returns table (lapsed int, due int)
language plpgsql as $$
declare
  queue text := '';
  done record;
begin
  perform noeta._require_no_scope('sweep');
  if (max_tasks >= 1) is not true then
    raise 'max_tasks must be 1 or more, not %', max_tasks using errcode = '22023';
  end if;

  lapsed := 0;
  due := 0;
  while lapsed + due < max_tasks loop
    queue := noeta._next_queue(queue);
    exit when queue is null;
    perform noeta._time_out(queue, noeta._now());
    done := noeta._promote(queue, noeta._kinds_in(queue), '-infinity', max_tasks - lapsed - due);
    lapsed := lapsed + done.lapsed;
    due := due + done.due;
  end loop;

  delete from noeta._renewal r where r.task_id = any(array(
    select old.task_id from noeta._renewal old where old.lease_until < noeta._now()
    limit max_tasks for update skip locked
  ));
  delete from noeta._floor f where f.ctid = any(array(
    select old.ctid from noeta._floor old where old.at < clock_timestamp() - interval '1 hour' for update skip locked
  ));
  delete from noeta._worker w where w.ctid = any(array(
    select old.ctid from noeta._worker old where old.until < clock_timestamp() - interval '1 hour'
    for update skip locked
  ));
  perform noeta._drop_old_turns(max_tasks);
  perform noeta._drop_dead_text(max_tasks);
  return next;
end
$$;

comment on function noeta.sweep is
'Returns up to `max_tasks` lapsed claims and due waits, of every queue, to `ready`, and counts them. It only keeps the
views truthful: `claim` does the same for its own queue, and seals and sets `kept_lost` alike either way. It also cancels
tasks that have timed out. Workers call it now and then; pg_cron can too.';

-- sql/recovery/_next_queue.sql
-- The next queue, by name, that has a claim, a due time or a timeout. Two index probes, however many tasks wait.
create or replace function noeta._next_queue(after text) returns text
language sql stable as $$
  select least((
    select t.queue from noeta._task t
    where t.queue > after and t.status <> 'ready' and coalesce(t.lease_until, t.ready_at) is not null
    order by t.queue limit 1
  ), (
    select t.queue from noeta._task t where t.queue > after and t.timeout_at is not null order by t.queue limit 1
  ))
$$;

-- sql/recovery/_promote.sql
-- Makes up to "most" lapsed claims and due waits ready, for some kinds of a queue, and counts them. It takes each
-- kind's oldest first, and none from before "since".
create or replace function noeta._promote(queue text, kinds text[], since timestamptz, most int, out lapsed int, out due int)
language plpgsql as $$
declare
  now timestamptz := noeta._now();
  task noeta._state;
  changed noeta._state[];
begin
  lapsed := 0;
  due := 0;

  -- "for update", unlike every other lock here, conflicts with the "for key share" that guards a renewal.
  for task in
    select found.* from (select distinct unnest(kinds)) k (kind), lateral (
      select t.* from noeta._state t
      where t.queue = _promote.queue and t.kind = k.kind and t.status <> 'ready'
        and coalesce(t.lease_until, t.ready_at) between since and now
      order by coalesce(t.lease_until, t.ready_at)
      for update skip locked
    ) found
  loop
    if task.holder is null then
      task.status := 'ready';
      due := due + 1;
    else
      task := noeta._lapse(task, now);
      lapsed := lapsed + (task.holder is null)::int;
    end if;
    changed := array_append(changed, task);
    exit when lapsed + due >= most;
  end loop;

  if changed is not null then
    perform noeta._save(changed);
  end if;
  if lapsed + due > 0 then
    perform noeta._notify(noeta._channel('queue', queue), 'ready');
  end if;
end
$$;

-- sql/recovery/_lapse.sql
-- Takes a locked task from a holder whose lease has run out, unless it was renewed beside the row.
create or replace function noeta._lapse(task noeta._state, now timestamptz) returns noeta._state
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
--
-- A list of over 32 moves to _activity, so that finishing one does not rewrite them all. In its place the task has one
-- element that counts them, and is an effect if any of them is.
create or replace function noeta._track(task noeta._state, begun jsonb, finished jsonb) returns noeta._state
language plpgsql as $$
declare
  beginning jsonb;
  checked jsonb[] := array[]::jsonb[];
  over text[] := array[]::text[];
  summary jsonb := case when task.in_flight -> 0 ? 'count' then task.in_flight -> 0 end;
  touched jsonb;
  going_on jsonb;
begin
  for i in 0 .. coalesce(jsonb_array_length(finished), 0) - 1 loop
    over := array_append(over, noeta._id(task.task_id, 'each id in finish', finished -> i));
  end loop;

  for i in 0 .. coalesce(jsonb_array_length(begun), 0) - 1 loop
    beginning := noeta._check_activity(task.task_id, begun -> i);
    if task.in_doubt @> jsonb_build_array(jsonb_build_object('id', beginning -> 'id')) then
      raise 'task %: "%" may have happened already, so it cannot begin until a resume says so',
        task.task_id, beginning ->> 'name' using errcode = '22023';
    end if;
    if task.cancel_seq is not null then
      perform noeta._check_cleanup(task, begun -> i);
    end if;
    checked := array_append(checked, beginning);
  end loop;

  if task.in_doubt is not null then
    task.in_doubt := noeta._without(task.in_doubt, over);
  end if;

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

  if summary is null then
    touched := task.in_flight;
  else
    with taken_out as (
      delete from noeta._activity a
      where a.task_id = task.task_id and a.id = any(over || array(select c ->> 'id' from unnest(checked) c))
      returning a.place, a.activity
    )
    select jsonb_agg(taken_out.activity order by taken_out.place) into touched from taken_out;
  end if;

  select jsonb_agg(run.activity order by run.n) into going_on
  from (
    select
      (array_agg(a.activity order by a.n desc))[1] as activity, min(a.n) as n, count(*) as runs,
      a.activity ->> 'id' in (select unnest(over)) as ended
    from jsonb_array_elements(coalesce(touched, '[]') || to_jsonb(checked)) with ordinality a (activity, n)
    group by a.activity ->> 'id', ended
  ) run
  where run.runs > 1 or not run.ended;

  if summary is null and going_on -> 32 is null then
    task.in_flight := going_on;
    return task;
  end if;

  insert into noeta._activity (task_id, id, place, activity)
  select task.task_id, a.activity ->> 'id', coalesce((summary -> 'places')::bigint, 0) + a.n, a.activity
  from jsonb_array_elements(going_on) with ordinality a (activity, n);

  select jsonb_build_array(to_jsonb(now) || jsonb_build_object('effect', now.effects > 0)) into task.in_flight
  from (
    select
      coalesce((summary -> 'count')::bigint, 0) + coalesce(sum(change.sign), 0) as count,
      coalesce((summary -> 'effects')::bigint, 0) + coalesce(sum(change.sign) filter (where a -> 'effect' = 'true'), 0)
        as effects,
      coalesce((summary -> 'places')::bigint, 0) + count(*) as places
    from (values (1, going_on), (-1, case when summary is not null then touched end)) change (sign, activities),
      jsonb_array_elements(change.activities) a
  ) now
  where now.count > 0;
  if (task.in_flight -> 0 -> 'count')::bigint > 100000 then
    raise 'task %: it has over the limit of 100000 activities in flight', task.task_id using errcode = '54000';
  end if;
  return task;
end
$$;

-- sql/recovery/_land.sql
-- Leaves the task with nothing in flight.
create or replace function noeta._land(task noeta._state) returns noeta._state
language plpgsql as $$
begin
  if task.in_flight -> 0 ? 'count' then
    delete from noeta._activity a where a.task_id = task.task_id;
  end if;
  task.in_flight := null;
  return task;
end
$$;

-- sql/recovery/_check_activity.sql
-- Checks an activity, and returns it as the lists of those in flight and in doubt hold it.
create or replace function noeta._check_activity(task_id text, activity jsonb) returns jsonb
language plpgsql immutable as $$
declare
  until text := noeta._object(task_id, 'an activity', activity, '{id,name,effect,cleanup,in_doubt_until}')
    ->> 'in_doubt_until';
  checked jsonb := jsonb_build_object(
    'id', noeta._id(task_id, 'an activity''s id', activity -> 'id'),
    'name', coalesce(noeta._id(task_id, 'an activity''s name', activity -> 'name', false), activity ->> 'id'),
    'effect', coalesce(noeta._field(task_id, activity, 'effect', 'boolean'), 'false')
  );
begin
  if until is null then
    return checked;
  elsif until not in ('resume', 'message') then
    raise 'task %: in_doubt_until must be resume or message, not "%"', task_id, left(until, 100)
      using errcode = '22023';
  end if;
  return checked || jsonb_build_object('in_doubt_until', until);
end
$$;

-- sql/recovery/_check_cleanup.sql
-- A cancelled task may begin an effect only to clean up, which it cannot be doing before it has read the Cancel.
-- With an approval among its inputs the effect might be the approved one, so the holder must say that it is not.
create or replace function noeta._check_cleanup(task noeta._state, activity jsonb) returns void
language plpgsql as $$
declare
  marked boolean := noeta._field(task.task_id, activity, 'cleanup', 'boolean')::boolean is true;
begin
  if activity -> 'effect' = 'true' and (task.cancel_seq > task.handed_seq or (not marked and exists (
    select from noeta._inbox i
    where i.task_id = task.task_id and i.seq > task.inbox_read_seq and i.item ->> 'decision' = 'allow'
  ))) then
    raise 'task %: it is cancelled, so it cannot begin this effect', task.task_id
      using errcode = 'NT007', hint = 'Take the Cancel first, and mark a clean-up with "cleanup": true.';
  elsif activity ->> 'in_doubt_until' = 'resume' and noeta._cleanup_ended(task, noeta._now()) is not null then
    raise 'task %: %', task.task_id, noeta._cleanup_ended(task, noeta._now()) using errcode = 'NT007';
  end if;
end
$$;

-- sql/recovery/_cleanup_ended.sql
-- Why a cancelled task cannot still be cleaning up at this time, or null if it can.
create or replace function noeta._cleanup_ended(task noeta._state, at timestamptz) returns text
language sql stable as $$
  select case
    when bool_or(i.item ? 'again') then 'a second cancel ended its clean-up'
    when min(i.at) + interval '24 hours' < _cleanup_ended.at then 'its clean-up would outlast the limit of 24 hours'
  end
  from noeta._inbox i where i.task_id = task.task_id and i.seq between task.cancel_seq and task.interrupt_seq
$$;

-- sql/recovery/_must_park.sql
-- Why an interrupted task cannot simply be run again, or null if it can.
create or replace function noeta._must_park(task noeta._state) returns text
language sql immutable as $$
  select case when noeta._has_effect(task.in_flight) then 'effect_in_flight' when task.seals >= 2 then 'crash_loop' end
$$;

-- sql/recovery/_seal.sql
-- Logs the end of an attempt whose holder never handed the task back, and parks the task if it must.
create or replace function noeta._seal(task noeta._state, now timestamptz) returns noeta._state
language plpgsql as $$
declare
  reason text := noeta._must_park(task);
  lost jsonb := case
    when task.in_flight -> 0 ? 'count'
      then (select jsonb_agg(a.activity order by a.place) from noeta._activity a where a.task_id = task.task_id)
    else coalesce(task.in_flight, '[]')
  end;
  names text;
  doubtful jsonb;
begin
  select left(string_agg(a ->> 'name', ', '), 1000), jsonb_agg(a) filter (where a ? 'in_doubt_until')
  into names, doubtful
  from jsonb_array_elements(lost) a
  where a -> 'effect' = 'true' or reason = 'crash_loop';

  task := noeta._log(task, 'StepAttemptAbandoned', jsonb_build_object(
    'baseline_seq', case when task.in_flight is null then task.seq else task.baseline_seq end,
    'in_flight', lost,
    'action', case when reason is null then 'redrive' else 'park' end,
    'reason', coalesce(reason, 'claim_lost')
  ));
  task.interrupted := false;
  task := noeta._land(task);
  task.seals := task.seals + 1;
  if reason is null then
    return task;
  end if;

  task := noeta._doubt(task, doubtful);
  return noeta._park(
    task, reason,
    case reason
      when 'effect_in_flight' then format('Interrupted during %s, which may or may not have taken effect.', names)
      else concat('Lost its worker three times without getting further', ', the last during ' || names, '.')
    end,
    cleanup => noeta._awaits_resume(task), now => now
  );
end
$$;

-- sql/recovery/_park.sql
-- Stops a task until a person speaks to it. One that nobody attends ends instead. So does one that is cancelled, unless
-- it has clean-up to do, and may still do it.
create or replace function noeta._park(task noeta._state, reason text, notice text, cleanup boolean, now timestamptz)
returns noeta._state
language plpgsql as $$
declare
  error jsonb := jsonb_build_object('reason', reason, 'message', notice);
begin
  task := noeta._log(task, 'core/notice', jsonb_build_object('origin', 'system', 'reason', reason, 'text', notice));

  if task.cancel_seq is not null
    and (task.unattended or not cleanup or noeta._cleanup_ended(task, now) is not null) then
    error := error || case when cleanup then '{"undone": ["all that was left of its clean-up"]}' else '{}' end::jsonb;
    return noeta._end(task, jsonb_build_object('outcome', 'cancelled', 'error', error || '{"code": "cancelled"}'));
  elsif task.unattended then
    return noeta._end(task, jsonb_build_object('outcome', 'failed', 'error', error || '{"code": "needs_human"}'));
  end if;

  -- The holder did not withdraw these, so it may ask them again under the same ids.
  delete from noeta._request r where r.task_id = task.task_id and r.closed_seq is null;
  perform noeta._tell('requests', '', task.task_id);

  task.stopped := reason;
  task := noeta._land(noeta._touch(task, now));
  task.seals := 0;
  return noeta._settle(noeta._drop_claim(noeta._wait(task, '{"on": "message", "only": true}')), now);
end
$$;

-- sql/recovery/_doubt.sql
-- Adds activities to those that a task has in doubt.
create or replace function noeta._doubt(task noeta._state, activities jsonb) returns noeta._state
language plpgsql immutable as $$
begin
  if activities <> '[]' then
    task.in_doubt := coalesce(
      noeta._without(task.in_doubt, array(select a ->> 'id' from jsonb_array_elements(activities) a)), '[]'
    ) || activities;
  end if;
  return task;
end
$$;

-- sql/recovery/_settle_doubt.sql
-- The ids of the activities in doubt that a resume settles: the one that it names, by id or else by name. With no name,
-- a retry settles them all, and a result the only one.
create or replace function noeta._settle_doubt(task noeta._state, resume jsonb) returns text[]
language plpgsql immutable as $$
declare
  named text := resume ->> 'activity';
  field text := case when task.in_doubt @> jsonb_build_array(jsonb_build_object('id', named)) then 'id' else 'name' end;
  ids text[];
  listed text;
begin
  select
    array_agg(a ->> 'id') filter (where named is null or a ->> field = named),
    left(string_agg(format('%s (id %s)', a ->> 'name', a ->> 'id'), ', '), 1000)
  into ids, listed
  from jsonb_array_elements(task.in_doubt) a;

  if ids is null then
    raise 'task %: "%" is not in doubt; in doubt: %', task.task_id, named, coalesce(listed, 'nothing')
      using errcode = '22023';
  elsif cardinality(ids) > 1 and (named is not null or resume ->> 'action' = 'result') then
    raise 'task %: say which activity this is for, by a name or id that only it has: %', task.task_id, listed
      using errcode = '22023';
  end if;
  return ids;
end
$$;

-- sql/recovery/_awaits_resume.sql
-- Whether a stopped task has an activity in doubt that only a resume can settle.
create or replace function noeta._awaits_resume(task noeta._state) returns boolean
language sql immutable as $$
  select coalesce(task.in_doubt @> '[{"in_doubt_until": "resume"}]', false)
$$;

-- sql/recovery/_without.sql
-- A list of activities without those of these ids, or null if none is left.
create or replace function noeta._without(activities jsonb, ids text[]) returns jsonb
language sql immutable as $$
  select jsonb_agg(a.activity order by a.n) from jsonb_array_elements(activities) with ordinality a (activity, n)
  where a.activity ->> 'id' not in (select unnest(ids))
$$;

-- sql/keys/tables.sql
-- The task that has a unique key, for as long as it is open to deliveries. Only one who has locked that task changes
-- the row. "tenant" is '' for none.
create table noeta._unique (
  tenant text collate "C" not null,
  kind text collate "C" not null,
  key text collate "C" not null,
  task_id text collate "C" not null,
  -- If a start has been given this task: the inbox seq when the first was, and what the last asked for.
  joined_seq bigint,
  spec jsonb,
  primary key (tenant, kind, key)
);

-- sql/keys/_take_key.sql
-- Gives a task its unique key, and returns null; or returns the id of the task that has it, which is then locked, and
-- so cannot end before the caller's transaction does. "spec" is kept for _hand_over.
create or replace function noeta._take_key(task noeta._state, spec jsonb) returns text
language plpgsql as $$
declare
  owner text := coalesce(task.tenant, '');
  holder noeta._state;
begin
  loop
    insert into noeta._unique (tenant, kind, key, task_id) values (owner, task.kind, task.unique_key, task.task_id)
    on conflict do nothing;
    exit when found;

    holder := (noeta._load(array(
      select u.task_id from noeta._unique u where u.tenant = owner and u.kind = task.kind and u.key = task.unique_key
    ), patient => true))[1];
    update noeta._unique u set
      joined_seq = coalesce(u.joined_seq, holder.inbox_seq), spec = _take_key.spec - 'task_id'
    where u.tenant = owner and u.kind = task.kind and u.key = task.unique_key and u.task_id = holder.task_id;
    if found then
      return holder.task_id;
    end if;
  end loop;
  return null;
end
$$;

-- sql/keys/_free_key.sql
-- A locked task is closed to deliveries, or cancelled, so the next start with its key creates another.
create or replace function noeta._free_key(task noeta._state) returns noeta._unique
language plpgsql as $$
declare
  freed noeta._unique;
begin
  delete from noeta._unique u
  where u.tenant = coalesce(task.tenant, '') and u.kind = task.kind and u.key = task.unique_key
    and u.task_id = task.task_id
  returning u.* into freed;
  return freed;
end
$$;

-- sql/keys/_hand_over.sql
-- Frees the key of a task that is ending with these items unread. Those that came after a start was given this task
-- were sent in the belief that it would see them. So that start happens now, as if it had come a moment later, and they
-- go to the new task. Returns what TaskEnded says of that.
--
-- The first of them is the new task's own, and is not handed over again. So a chain of tasks that read nothing ends.
create or replace function noeta._hand_over(task noeta._state, unread bigint[]) returns jsonb
language plpgsql as $$
declare
  freed noeta._unique := noeta._free_key(task);
  successor text;
  given bigint[];
  seqs bigint[] := array(select seq from unnest(unread) seq where seq > freed.joined_seq order by seq);
begin
  if seqs = '{}' then
    return null;
  end if;

  successor := noeta._create_task(freed.spec, null::noeta._state, null::noeta._state);
  perform noeta._share_files(task.task_id, successor, array(
    select a ->> 'id' from noeta._inbox i, jsonb_array_elements(i.item -> 'attachments') a
    where i.task_id = task.task_id and i.seq = any(seqs)
  ), 1);
  -- Their senders were checked as they came, and another tenant's task may have one of those ids by now.
  given := noeta._deliver(array(
    select (successor, i.item, i.dedupe_key, i.wake, false, i.sender - 'task_id')::noeta._delivery from noeta._inbox i
    where i.task_id = task.task_id and i.seq = any(seqs) order by i.seq
  ));
  update noeta._inbox i set sender = original.sender
  from unnest(seqs, given) pair (old_seq, new_seq), noeta._inbox original
  where original.task_id = task.task_id and original.seq = pair.old_seq and original.sender ? 'task_id'
    and i.task_id = successor and i.seq = pair.new_seq;
  -- If this task is retried, it must not read them too.
  update noeta._inbox i set sender = i.sender || jsonb_build_object('handed_to', successor)
  where i.task_id = task.task_id and i.seq = any(seqs);
  update noeta._unique u set joined_seq = 1, spec = freed.spec
  where u.tenant = freed.tenant and u.kind = freed.kind and u.key = freed.key;
  return jsonb_build_object('to', successor, 'seqs', seqs);
end
$$;

-- sql/schedules/tables.sql
-- A cron expression, as the values that each field allows.
create type noeta._cron as (
  minutes int[],
  hours int[],
  days int[],       -- -1 is the month's last day, and -2 its last from Monday to Friday.
  months int[],
  weekdays int[],   -- 0 is Sunday. Plus 10 times n for the nth in the month, or plus 60 for the last.
  either boolean,   -- A day need only match one of days and weekdays.
  fixed boolean     -- It names times of day, each of which comes once whatever the clocks do.
);

-- One row a schedule. "tenant" is '' for none. A run is created, and struck off here, in one transaction under this
-- row's lock, which is why it starts exactly once.
create table noeta._timetable (
  tenant text collate "C" not null,
  name text collate "C" not null,
  kind text collate "C" not null,
  cron text not null,
  timezone text not null,
  input jsonb,
  queue text collate "C" not null,
  options jsonb not null,
  paused boolean not null,
  changed_by jsonb not null,

  next_at timestamptz,         -- The first time that has not been looked at.
  owed timestamptz[] not null, -- Earlier times whose runs have yet to start, oldest first.
  due_at timestamptz,          -- When a claim next has something to do here.
  last_at timestamptz,
  last_task_id text collate "C",
  error text,
  primary key (tenant, name)
);

create index _timetable_due on noeta._timetable (queue, due_at) where due_at is not null;

-- sql/schedules/schedule.sql
create or replace function noeta.schedule(
  name text, kind text, cron text, timezone text default 'UTC', input jsonb default null, queue text default 'default',
  options jsonb default '{}'
) returns timestamptz
language plpgsql as $$
declare
  plan noeta._timetable;
  old noeta._timetable;
  now timestamptz := noeta._now();
begin
  plan.name := name;
  plan.kind := kind;
  plan.cron := cron;
  plan.timezone := timezone;
  plan.input := nullif(input, 'null');
  plan.queue := coalesce(queue, 'default');
  plan.options := coalesce(nullif(options, 'null'), '{}');
  plan.owed := '{}';
  plan.changed_by := noeta._ordered_by(null, null);
  plan := noeta._check_schedule(plan, now);

  -- Every worker declares its schedules as it starts, so this takes no lock.
  select s.* into old from noeta._timetable s where s.tenant = plan.tenant and s.name = plan.name;
  if (old.kind, old.cron, old.timezone, old.input, old.queue, old.options)
    is not distinct from (plan.kind, plan.cron, plan.timezone, plan.input, plan.queue, plan.options)
  then
    return old.next_at;
  end if;

  -- Locks the row, new or not, and returns it as it was.
  insert into noeta._timetable as s select (plan).*
  on conflict on constraint _timetable_pkey do update set paused = s.paused
  returning s.* into old;
  now := noeta._now();
  if plan.options ->> 'paused' is null or plan.options -> 'paused' = old.options -> 'paused' then
    plan.paused := old.paused;
  end if;
  if old.paused or (old.cron, old.timezone, old.options -> 'start_at')
    is distinct from (plan.cron, plan.timezone, plan.options -> 'start_at')
  then
    begin
      old := noeta._owe(old, now);
    exception when invalid_parameter_value then
      -- Its zone has vanished, and this is the repair.
      old.owed := old.owed || old.next_at;
      old.owed := array(select at from unnest(old.owed) at where at <= now);
    end;
    old.next_at := noeta._first_run(plan, now);
  end if;

  update noeta._timetable s set
    kind = plan.kind, cron = plan.cron, timezone = plan.timezone, input = plan.input, queue = plan.queue,
    options = plan.options
  where s.tenant = plan.tenant and s.name = plan.name;
  old.paused := plan.paused;
  old.changed_by := plan.changed_by;
  old.error := null;
  perform noeta._save_schedule(old, now), noeta._notify(noeta._channel('queue', plan.queue), 'due');
  return case when not old.paused then old.next_at end;
end
$$;

comment on function noeta.schedule is
'Creates or replaces a schedule, and returns the time of its next run, or null if it is paused. Each run is a root task,
started once, by whichever worker next claims from the queue. It has the label `schedule`, and its context has the time
that it is for, as `scheduled_for`. Names are per tenant. Setting a schedule again loses no run that is due.

| Option | Meaning |
|---|---|
| those of `start` | for each run; but `start_at` is the time before which there is none |
| `overlap` | `skip`, the default, leaves out a run that falls due before the last has ended. `allow` starts it |
| `catch_up` | how many of the runs that were missed to start, counting from the latest: from 0 to 1000, by default 1. With `skip` they go one after another. With 0, a run that is a minute late is left out |
| `paused` | takes effect when it is first given or changes, so that repeating it does not undo `pause_schedule` |';

-- sql/schedules/unschedule.sql
create or replace function noeta.unschedule(name text, tenant text default null) returns boolean
language plpgsql as $$
declare
  owner text := noeta._schedule_owner(tenant);
begin
  delete from noeta._timetable s where s.tenant = owner and s.name = unschedule.name;
  return found;
end
$$;

comment on function noeta.unschedule is
'Deletes a schedule, and returns whether there was one. Runs that have started go on. `tenant` is by default
`current_tenant()`.';

-- sql/schedules/pause_schedule.sql
create or replace function noeta.pause_schedule(
  name text, paused boolean default true, tenant text default null, on_behalf_of text default null
) returns timestamptz
language plpgsql as $$
declare
  plan noeta._timetable := noeta._load_schedule(name, tenant);
  now timestamptz := noeta._now();
begin
  if plan.paused <> coalesce(paused, true) then
    plan.paused := not plan.paused;
    plan.next_at := case when not plan.paused then noeta._first_run(plan, now) end;
    plan.changed_by := noeta._ordered_by(null, on_behalf_of);
    perform noeta._save_schedule(plan, now), noeta._notify(noeta._channel('queue', plan.queue), 'due');
  end if;
  return plan.next_at;
end
$$;

comment on function noeta.pause_schedule is
'Pauses a schedule or, with `paused => false`, resumes it, and returns the time of its next run. Runs that fall in a
pause are never caught up. An unknown name is `NT001`.';

-- sql/schedules/run_schedule.sql
create or replace function noeta.run_schedule(name text, tenant text default null, on_behalf_of text default null) returns text
language plpgsql as $$
declare
  plan noeta._timetable := noeta._load_schedule(name, tenant);
  now timestamptz := noeta._now();
begin
  if noeta._blocks_since(plan) is null then
    plan.last_at := now;
    plan.last_task_id := noeta._create_task(
      noeta._run_spec(plan, now) || noeta._ordered_by(null, on_behalf_of), null::noeta._state, null::noeta._state
    );
    perform noeta._save_schedule(plan, now);
  end if;
  return plan.last_task_id;
end
$$;

comment on function noeta.run_schedule is
'Starts a run of a schedule now, even if it is paused, and returns the task''s id. The next run keeps its time. If
the last run has not ended and `overlap` is `skip`, it starts none, and returns that one''s id.
An unknown name is `NT001`.';

-- sql/schedules/next_run.sql
create or replace function noeta.next_run(cron text, timezone text default 'UTC', after timestamptz default null)
returns timestamptz
language plpgsql as $$
begin
  if after <> noeta._readable(after) then
    raise 'after must be within the years 1 to 9999, not %', after using errcode = '22023';
  end if;
  return noeta._nearest_run(noeta._read_cron(cron), noeta._zone(timezone), coalesce(after, noeta._now()), true);
end
$$;

comment on function noeta.next_run is
'The first time after `after`, by default now, that a cron expression matches in an IANA time zone; or null if it never
will. If the minute or the hour begins with `*`, it follows the clocks as they change. Otherwise a time that they repeat
counts once, and one that they skip comes as they change.';

-- sql/schedules/_check_schedule.sql
-- Checks a schedule, by the rules that its runs will meet, and returns it with its tenant and next run.
create or replace function noeta._check_schedule(plan noeta._timetable, now timestamptz) returns noeta._timetable
language plpgsql stable as $$
declare
  named constant text := '(run)';
  options jsonb := plan.options;
  spec jsonb;
  task noeta._state;
  hint text;
begin
  perform noeta._id(named, 'name', to_jsonb(plan.name)), noeta._id(named, 'kind', to_jsonb(plan.kind)),
    noeta._id(named, 'queue', to_jsonb(plan.queue)), noeta._printable(named, jsonb_build_array(plan.input, options));
  perform noeta._object(
    named, 'options', options,
    '{overlap,catch_up,paused,start_at,unattended,labels,priority,concurrency,timeout,unique_key,tenant,context}'
  );
  perform noeta._field(named, options, 'labels', 'object'), noeta._field(named, options, 'context', 'object'),
    noeta._field(named, options, 'unattended', 'boolean'), noeta._time(named, 'start_at', options -> 'start_at');
  if options ->> 'overlap' not in ('skip', 'allow') then
    raise 'overlap must be "skip" or "allow"' using errcode = '22023';
  elsif noeta._count(named, 'catch_up', coalesce(nullif(options -> 'catch_up', 'null'), '1')) > 1000 then
    raise 'catch_up must be from 0 to 1000' using errcode = '22023';
  end if;
  plan.paused := noeta._field(named, options, 'paused', 'boolean')::boolean is true;
  plan.tenant := noeta._schedule_owner(noeta._id(named, 'tenant', options -> 'tenant', false));
  plan.options := options - 'tenant';

  -- With the longest that a time can be.
  spec := noeta._run_spec(plan, '2000-01-01 00:00:00.000001Z');
  perform noeta._payload(named, 'the input', spec), noeta._labels(named, spec -> 'labels'),
    noeta._tenant_of(task, named, spec, task), noeta._schedule(task, named, spec);

  plan.timezone := noeta._zone(plan.timezone);
  plan.next_at := noeta._first_run(plan, now);
  if plan.next_at is null then
    raise 'cron: "%" never matches: see its day of month and month', plan.cron using errcode = '22023';
  end if;
  return plan;
exception when invalid_parameter_value or program_limit_exceeded then
  get stacked diagnostics hint = pg_exception_hint;
  raise 'schedule %: %', left(coalesce(plan.name, '(none)'), 100),
    concat_ws('. ', replace(sqlerrm, 'task (run): ', ''), nullif(hint, '')) using errcode = sqlstate;
end
$$;

-- sql/schedules/_schedule_owner.sql
-- The tenant whose schedule a caller means, or '' for none.
create or replace function noeta._schedule_owner(tenant text) returns text
language plpgsql stable as $$
declare
  scope text := noeta._scope();
begin
  if tenant <> scope then
    raise 'the caller is confined to tenant %', scope using errcode = '42501';
  end if;
  return coalesce(tenant, scope, '');
end
$$;

-- sql/schedules/_load_schedule.sql
-- Locks a schedule of the caller's, and returns it.
create or replace function noeta._load_schedule(name text, tenant text) returns noeta._timetable
language plpgsql as $$
declare
  owner text := noeta._schedule_owner(tenant);
  plan noeta._timetable;
begin
  select s.* into plan from noeta._timetable s where s.tenant = owner and s.name = _load_schedule.name for update;
  if not found then
    raise 'schedule %: no such schedule', left(name, 512) using errcode = 'NT001';
  end if;
  return plan;
end
$$;

-- sql/schedules/_save_schedule.sql
-- Writes how far a locked schedule has got. If runs are owed, a claim looks at it again at "retry_at".
create or replace function noeta._save_schedule(plan noeta._timetable, retry_at timestamptz) returns void
language plpgsql as $$
begin
  if plan.paused then
    plan.next_at := null;
    plan.owed := '{}';
  end if;
  update noeta._timetable s set
    paused = plan.paused, changed_by = plan.changed_by, next_at = plan.next_at, owed = plan.owed,
    due_at = least(plan.next_at, case when plan.owed <> '{}' then retry_at end),
    last_at = plan.last_at, last_task_id = plan.last_task_id, error = plan.error
  where s.tenant = plan.tenant and s.name = plan.name;
end
$$;

-- sql/schedules/_first_run.sql
-- When a schedule that is set or resumed now first runs.
create or replace function noeta._first_run(plan noeta._timetable, now timestamptz) returns timestamptz
language plpgsql stable as $$
begin
  return noeta._nearest_run(
    noeta._read_cron(plan.cron), plan.timezone,
    greatest(now, (plan.options ->> 'start_at')::timestamptz - interval '1 microsecond'), true
  );
end
$$;

-- sql/schedules/_fire_schedules.sql
-- Starts up to 100 runs, of up to 32 of a queue's due schedules, and counts them. Each schedule has a subtransaction,
-- so that none can fail a claim; more than 64 of those would slow every session.
create or replace function noeta._fire_schedules(queue text, now timestamptz) returns int
language plpgsql as $$
declare
  plan noeta._timetable;
  count int := 0;
  until timestamptz := clock_timestamp() + interval '100 ms';
begin
  for plan in
    select s.* from noeta._timetable s where s.queue = _fire_schedules.queue and s.due_at <= now
    order by s.due_at limit 32 for update skip locked
  loop
    begin
      count := count + noeta._fire_schedule(plan, now, 100 - count);
    exception when others then
      update noeta._timetable s set
        due_at = now + case sqlstate when '55P03' then interval '1 s' else interval '1 minute' end,
        error = case when sqlstate <> '55P03' then sqlerrm end
      where s.tenant = plan.tenant and s.name = plan.name;
    end;
    exit when count >= 100 or clock_timestamp() > until;
  end loop;
  return count;
end
$$;

-- sql/schedules/_fire_schedule.sql
-- Starts up to "most" of the runs that a locked schedule owes, and counts them.
--
-- It gives up on a lock: a unique key's holder may be locked, or the key half taken, which "skip locked" cannot see.
create or replace function noeta._fire_schedule(plan noeta._timetable, now timestamptz, most int) returns int
language plpgsql set lock_timeout = '1ms' as $$
declare
  fell_due timestamptz := plan.next_at;
  owed timestamptz[] := plan.owed;
  since timestamptz := noeta._blocks_since(plan);
  count int := 0;
begin
  plan := noeta._owe(plan, now);
  -- A run that is on time is skipped. Those that were missed wait their turn.
  if since is not null and fell_due > now - interval '1 minute' then
    plan.owed := owed;
  end if;

  while since is null and plan.owed <> '{}' and count < most loop
    plan.last_at := plan.owed[1];
    plan.owed := plan.owed[2:];
    plan.last_task_id := noeta._create_task(noeta._run_spec(plan, plan.last_at), null::noeta._state, null::noeta._state);
    since := noeta._blocks_since(plan);
    count := count + 1;
  end loop;

  plan.error := null;
  -- No task's end pays to look for a schedule. So the schedule looks, less often as the run goes on.
  perform noeta._save_schedule(plan, case
    when since is null then now
    else now + least(greatest((now - since) / 10, interval '1 s'), interval '1 minute')
  end);
  return count;
end
$$;

-- sql/schedules/_owe.sql
-- Adds the runs that have fallen due to those owed, and keeps the latest that catch_up allows. It counts back from now,
-- so a year of missed runs costs no more than those that are kept.
create or replace function noeta._owe(plan noeta._timetable, now timestamptz) returns noeta._timetable
language plpgsql stable as $$
declare
  catch_up int := coalesce((plan.options ->> 'catch_up')::int, 1);
  cron noeta._cron;
  run timestamptz := now + interval '1 microsecond';
  due timestamptz[] := array[]::timestamptz[];
begin
  if plan.next_at <= now then
    cron := noeta._read_cron(plan.cron);
    while cardinality(due) < greatest(catch_up, 1) and run > plan.next_at loop
      -- No earlier than next_at, which stands even if the zone's rules have changed since.
      run := greatest(plan.next_at, noeta._nearest_run(cron, plan.timezone, run - interval '1 microsecond', false));
      due := run || due;
    end loop;
    plan.next_at := noeta._nearest_run(cron, plan.timezone, now, true);
  end if;
  due := plan.owed || due;
  plan.owed := array(
    select at from unnest(due[cardinality(due) - greatest(catch_up, 1) + 1:]) at
    where catch_up > 0 or at > now - interval '1 minute' order by at
  );
  return plan;
end
$$;

-- sql/schedules/_blocks_since.sql
-- When the schedule's last run was created, if it has not ended and the next may not overlap it.
create or replace function noeta._blocks_since(plan noeta._timetable) returns timestamptz
language plpgsql stable as $$
begin
  return (
    select t.created_at from noeta._task t
    where t.task_id = plan.last_task_id and t.outcome is null and plan.options ->> 'overlap' is distinct from 'allow'
  );
end
$$;

-- sql/schedules/_run_spec.sql
-- What _create_task needs for a schedule's run at this time.
create or replace function noeta._run_spec(plan noeta._timetable, at timestamptz) returns jsonb
language sql stable as $$
  select (plan.options - '{overlap,catch_up,paused,start_at}'::text[]) || jsonb_build_object(
    'kind', plan.kind, 'input', plan.input, 'queue', plan.queue, 'tenant', nullif(plan.tenant, ''),
    'labels', coalesce(nullif(plan.options -> 'labels', 'null'), '{}') || jsonb_build_object('schedule', plan.name),
    'context',
    coalesce(nullif(plan.options -> 'context', 'null'), '{}') || jsonb_build_object('scheduled_for', noeta._iso(at))
  )
$$;

-- sql/schedules/_read_cron.sql
-- Reads a cron expression, as it may have been typed or pasted.
create or replace function noeta._read_cron(cron text) returns noeta._cron
language plpgsql immutable as $$
declare
  written text := lower(coalesce(cron, '') collate "C");
  fields text[];
begin
  if length(written) > 1000 then
    raise 'cron: the expression is over the limit of 1000 characters' using errcode = '54000';
  end if;
  written := regexp_replace(written, e'[\t-\r \\u00a0\\u2000-\\u200b\\u202f\\u3000\\ufeff]+', ' ', 'g');
  written := regexp_replace(written, e'[\\u2010-\\u2014\\u2212]', '-', 'g');
  written := regexp_replace(written, e'^[ "''`\\u2018-\\u201d]+|[ "''`\\u2018-\\u201d]+$', '', 'g');
  written := regexp_replace(replace(written, '?', '*'), ' ?([,-]) ?', e'\\1', 'g');
  fields := string_to_array(case
    when written = '@hourly' then '0 * * * *'
    when written in ('@daily', '@midnight') then '0 0 * * *'
    when written = '@weekly' then '0 0 * * 0'
    when written = '@monthly' then '0 0 1 * *'
    when written in ('@yearly', '@annually') then '0 0 1 1 *'
    else written
  end, ' ');
  if cardinality(fields) <> 5 then
    raise 'cron: "%" must have five fields: minute, hour, day of month, month and day of week', left(written, 100)
      using errcode = '22023',
      hint = 'Leave out seconds, year, zone and command. Or write @hourly, @daily, @weekly, @monthly or @yearly.';
  end if;

  return (
    noeta._cron_field('minute', fields[1], 0, 59),
    noeta._cron_field('hour', fields[2], 0, 23),
    noeta._cron_field('day of month', fields[3], 1, 31),
    noeta._cron_field(
      'month', fields[4], 1, 12,
      '{january,february,march,april,may,june,july,august,september,october,november,december}'
    ),
    noeta._cron_field('day of week', fields[5], 0, 7, '{sunday,monday,tuesday,wednesday,thursday,friday,saturday}'),
    fields[3] not like '*%' and fields[5] not like '*%',
    fields[1] not like '*%' and fields[2] not like '*%'
  )::noeta._cron;
end
$$;

-- sql/schedules/_cron_field.sql
-- Returns the values that one field of a cron expression, in lower case, allows.
create or replace function noeta._cron_field(what text, field text, low int, high int, names text[] default '{}') returns int[]
language plpgsql immutable as $$
declare
  term text;
  parts text[];
  first int;
  last int;
  allowed int[] := array[]::int[];
begin
  foreach term in array string_to_array(field, ',') loop
    if what = 'day of month' and term in ('l', 'lw') then
      allowed := allowed || -length(term);
      continue;
    end if;

    parts := regexp_match(term, '^(?:[*]|([0-9]{1,4}|[a-z]+)(?:-([0-9]{1,4}|[a-z]+))?)(?:/([0-9]{1,4})|(l|#[1-5]))?$');
    first := case when term like '*%' then low else noeta._cron_value(parts[1], low, names) end;
    last := case
      when parts[2] is not null then noeta._cron_value(parts[2], low, names)
      when parts[1] is null or parts[3] is not null then high
      else first
    end;
    if what = 'day of week' and last = 0 and first > 0 then
      last := 7;
    end if;

    if parts is null or (first between low and high and last between low and high) is not true
      or (parts[4] is not null and (what <> 'day of week' or first <> last))
    then
      raise 'cron: the % must be from % to %, or a list, range or step of those, not "%"',
        what, low, high || case when names <> '{}' then ' or a name' else '' end, left(term, 40) using errcode = '22023';
    elsif first > last then
      raise 'cron: the % has a range that runs backwards, "%"', what, term
        using errcode = '22023', hint = format('Write %s-%s,%s-%s.', first, high, low, last);
    elsif parts[3]::int not between 1 and high - low + 1 then
      raise 'cron: the step of the % must be from 1 to %, not "%"', what, high - low + 1, term
        using errcode = '22023', hint = 'A step counts within its own field, so it cannot span the next.';
    end if;

    allowed := allowed || array(
      select case what when 'day of week' then n % 7 else n end
        + case parts[4] when 'l' then 60 else coalesce(substr(parts[4], 2)::int * 10, 0) end
      from generate_series(first, last, coalesce(parts[3]::int, 1)) n
    );
  end loop;
  return array(select distinct n from unnest(allowed) n order by n);
end
$$;

-- A number, or a name or its first three letters or more. Null for anything else.
create or replace function noeta._cron_value(word text, low int, names text[]) returns int
language plpgsql immutable as $$
begin
  if word ~ '^[0-9]' then
    return word::int;
  end if;
  return (
    select low + n::int - 1 from unnest(names) with ordinality named (name, n)
    where length(word) >= 3 and starts_with(named.name, word)
  );
end
$$;

-- sql/schedules/_zone.sql
-- Returns an IANA zone's name. Postgres takes more: it reads CET as a fixed offset with no summer time, and UTC+2 as
-- two hours west. A name with a slash and no digit is neither, which spares us pg_timezone_names: that is slow.
create or replace function noeta._zone(timezone text) returns text
language plpgsql stable as $$
declare
  zone text := replace(noeta._trim(coalesce(timezone, 'UTC')), ' ', '_');
begin
  if zone collate "C" !~* '^(utc|gmt|etc/gmt([+-]?0|[+-]([1-9]|1[0-2])|-1[34])|(?!posix/|right/)[a-z]+(/[a-z_-]+)+)$' then
    raise invalid_parameter_value;
  end if;
  perform timestamptz 'epoch' at time zone zone;
  return zone;
exception when data_exception then
  raise 'timezone: "%" is no IANA time zone, such as UTC or America/New_York', left(timezone, 100)
    using errcode = '22023', hint = 'Give an area and a city. An abbreviation or an offset does not follow summer time.';
end
$$;

-- sql/schedules/_nearest_run.sql
-- The first run after a moment or, going back, the last at or before it. Null if there is none in 50 years: the rarest
-- day, a 29 February on a given day of the week, comes within 40.
create or replace function noeta._nearest_run(cron noeta._cron, zone text, moment timestamptz, forward boolean)
returns timestamptz
language plpgsql stable as $$
declare
  day date := (moment at time zone zone)::date;
  began date := day;
  number int;
  weekday int;
  remaining int;
  in_month boolean;
  in_week boolean;
  run bigint;
begin
  while abs(day - began) < 50 * 366 and day < date '9999-12-30' loop
    number := date_part('day', day)::int;
    remaining := (day - number + 1 + interval '1 month')::date - day - 1;
    if date_part('month', day)::int <> all(cron.months) then
      day := case when forward then day + remaining + 1 else day - number end;
      continue;
    end if;

    weekday := date_part('dow', day)::int;
    in_month := number = any(cron.days) or (remaining = 0 and -1 = any(cron.days))
      or (-2 = any(cron.days) and weekday between 1 and 5 and remaining <= case weekday when 5 then 2 else 0 end);
    in_week := weekday = any(cron.weekdays) or weekday + (number + 6) / 7 * 10 = any(cron.weekdays)
      or (remaining < 7 and weekday + 60 = any(cron.weekdays));
    if (in_month and in_week) or (cron.either and (in_month or in_week)) then
      run := noeta._run_on(cron, zone, day, floor(extract(epoch from moment))::bigint, forward);
      exit when run is not null;
    end if;
    day := day + case when forward then 1 else -1 end;
  end loop;
  return to_timestamp(run);
end
$$;

-- sql/schedules/_run_on.sql
-- Of a matching day's runs, the first after a moment or, going back, the last at or before it. Times are in seconds
-- since 1970.
create or replace function noeta._run_on(cron noeta._cron, zone text, day date, moment bigint, forward boolean) returns bigint
language plpgsql stable as $$
declare
  midnight bigint := (day - date '1970-01-01') * 86400::bigint;
  -- Between these lies the whole day, in any zone.
  low bigint := midnight - 16 * 3600;
  change bigint := midnight + 40 * 3600;
  old bigint := noeta._offset(zone, low);
  new bigint := noeta._offset(zone, change);
  sign int := case when forward then 1 else -1 end;
begin
  while old <> new and change - low > 1 loop
    if noeta._offset(zone, (low + change) / 2) = old then
      low := (low + change) / 2;
    else
      change := (low + change) / 2;
    end if;
  end loop;

  return (
    select sign * min(sign * run.at)
    from (
      select midnight + h * 3600 as began from unnest(cron.hours) h
      where case
        when forward then midnight + h * 3600 + 3600 - least(old, new) > moment
        else midnight + h * 3600 - greatest(old, new) <= moment
      end
      order by sign * h limit 2 + abs(new - old) / 900
    ) hour,
      unnest(cron.minutes) m,
      lateral (select hour.began + m * 60 - old, hour.began + m * 60 - new) clock (early, late),
      lateral (values
        (case when clock.early < change then clock.early when cron.fixed then greatest(clock.late, change) end),
        (case when clock.late >= change and not cron.fixed then clock.late end)
      ) run (at)
    where (run.at > moment) = forward
  );
end
$$;

-- How many seconds a zone's clocks are ahead of UTC.
create or replace function noeta._offset(zone text, moment bigint) returns bigint
language sql immutable as $$
  select date_part('epoch', to_timestamp(moment) at time zone zone)::bigint - moment
$$;

-- sql/timeouts/tick.sql
create or replace function noeta.tick(queue text default 'default') returns int
language plpgsql as $$
begin
  perform noeta._require_no_scope('tick');
  return noeta._tick(queue);
end
$$;

comment on function noeta.tick is
'Starts the runs of this queue''s schedules that are due, cancels its tasks that have timed out, and counts what it did.
`claim` does this too, so a worker needs it only while it has no room to claim. It never waits for a lock.';

-- sql/timeouts/_tick.sql
-- Does what the clock asks of a queue, other than waking tasks, and counts it.
create or replace function noeta._tick(queue text) returns int
language plpgsql as $$
declare
  now timestamptz := noeta._now();
begin
  if (noeta._tick_at(queue) <= now) is not true then
    return 0;
  end if;
  return noeta._time_out(queue, now) + noeta._fire_schedules(queue, now);
end
$$;

-- sql/timeouts/_tick_at.sql
-- When _tick next has something to do.
create or replace function noeta._tick_at(queue text) returns timestamptz
language plpgsql stable as $$
begin
  return least(
    (select min(t.timeout_at) from noeta._task t where t.queue = _tick_at.queue and t.timeout_at is not null),
    (select min(s.due_at) from noeta._timetable s where s.queue = _tick_at.queue and s.due_at is not null)
  );
end
$$;

-- sql/timeouts/_arm_timeout.sql
-- Sets a task's time running, from when it is ready to begin.
create or replace function noeta._arm_timeout(task noeta._state) returns noeta._state
language plpgsql as $$
begin
  task.timeout_at := task.ready_at + make_interval(secs => task.timeout);
  if task.timeout_at is not null then
    perform noeta._notify(noeta._channel('queue', task.queue), 'due');
  end if;
  return task;
end
$$;

-- sql/timeouts/_time_out.sql
-- Cancels up to 1,000 of a queue's tasks whose time is up, passing over any tree in which a row is locked.
create or replace function noeta._time_out(queue text, now timestamptz) returns int
language plpgsql as $$
declare
  id text;
  count int := 0;
begin
  for id in
    select t.task_id from noeta._task t where t.queue = _time_out.queue and t.timeout_at <= now
    order by t.timeout_at limit 1000 for no key update skip locked
  loop
    continue when not noeta._lock('{}', array[id], patient => false);
    -- Its parent's timeout may just have cancelled it.
    continue when not exists (select from noeta._task t where t.task_id = id and t.timeout_at is not null);
    perform noeta._deliver(array[(
      id, '{"type": "Cancel", "reason": "timeout", "turn_only": false}', null, true, true, noeta._sender(id)
    )::noeta._delivery]);
    count := count + 1;
  end loop;
  return count;
end
$$;

-- sql/throttles/tables.sql
-- A key's recent turns, in two lines. One has the times that callers were told to come back at. The other has those at
-- which they were let pass, since a caller may come back late, and many at once.
--
-- Rows are only added and deleted, so no row is hot, and the newest is found at once whatever old snapshot is open.
create table noeta._turn (
  n bigint not null,
  -- The oldest turn that can still hold a later one back.
  tail bigint not null,
  -- When the next may come, and when this one stops counting.
  next_at timestamptz not null,
  until timestamptz not null,
  is_pass boolean not null,
  key text collate "C" not null,
  -- The line's cost so far, without this turn and with it.
  spent_before numeric not null,
  spent numeric not null,
  primary key (key, is_pass, n)
);

create index _turn_until on noeta._turn (until);

create table noeta._pause (
  key text collate "C" primary key,
  until timestamptz not null
);

-- sql/throttles/throttle.sql
create or replace function noeta.throttle(
  key text, rate numeric, per interval default '1 s', cost numeric default 1, waited boolean default false
) returns timestamptz
language plpgsql as $$
declare
  seconds float8 := date_part('epoch', per);
  now timestamptz;
  soon timestamptz;
  turn timestamptz;
  pass timestamptz;
begin
  perform noeta._lock_throttle(key);
  if (rate between 1e-6 and 1e15) is not true then
    raise 'throttle %: rate must be more than 0, and at most 1e15', key using errcode = '22023';
  elsif (seconds between 0.001 and 366 * 86400) is not true then
    raise 'throttle %: per must be from a millisecond to a year, not %', key, per using errcode = '22023';
  elsif (cost between 1e-6 and rate) is not true then
    raise 'throttle %: cost must be more than 0, and no more than the rate', key using errcode = '22023';
  end if;
  -- A pause that is newer than the caller's snapshot makes this raise 40001.
  if current_setting('transaction_isolation') <> 'read committed' then
    insert into noeta._pause (key, until) values (key, '-infinity') on conflict do nothing;
  end if;
  now := noeta._now();
  soon := now + interval '100 ms';

  if waited is not true then
    turn := noeta._reserve_turn(key, false, rate, seconds, cost, now, 'infinity');
    if turn > soon then
      return turn;
    end if;
  end if;
  pass := noeta._reserve_turn(key, true, rate, seconds, cost, coalesce(turn, now), soon);
  if pass > soon and waited then
    turn := noeta._reserve_turn(key, false, rate, seconds, cost, now, 'infinity');
  end if;
  return greatest(turn, pass);
end
$$;

comment on function noeta.throttle is
'Reserves a turn under a limit that all callers share, and returns when it comes. Turns are evenly spaced, and their
`cost` comes to no more than `rate` in any span of `per`. Commit before you wait: the key is locked until then.

If the time is at most 100 ms away, go ahead when it comes. If it is further off, call again at that time with `waited`,
and do as the new time says. That holds the limit even if many come back late, or the key has been paused meanwhile.

Keys are shared by all tenants, so a role that is bound to one cannot use them.';

-- sql/throttles/pause_throttle.sql
create or replace function noeta.pause_throttle(key text, until timestamptz) returns void
language plpgsql as $$
begin
  perform noeta._lock_throttle(key);
  if until is null then
    delete from noeta._pause p where p.key = pause_throttle.key;
  elsif until > noeta._now() + interval '1 year' then
    raise 'throttle %: it can be paused for a year at most, not until %', key, until using errcode = '22023';
  else
    insert into noeta._pause as p (key, until) values (key, until)
    on conflict on constraint _pause_pkey do update set until = greatest(p.until, excluded.until);
  end if;
end
$$;

comment on function noeta.pause_throttle is
'Gives no turn under this key before `until`, as after a 429. Turns that were reserved for before then are put off when
their callers come back. A pause is never shortened. A null `until` ends it, but turns that have been given stay as they
are, and new ones come after those.';

-- sql/throttles/_reserve_turn.sql
-- Returns the time of the next turn in one line of a locked key, and takes that turn unless it is after "latest".
create or replace function noeta._reserve_turn(
  key text, is_pass boolean, rate numeric, seconds float8, cost numeric, earliest timestamptz, latest timestamptz
) returns timestamptz
language plpgsql as $$
declare
  last noeta._turn;
  blocker noeta._turn;
  total numeric;
  turn timestamptz;
begin
  select t.* into last from noeta._turn t
  where t.key = _reserve_turn.key and t.is_pass = _reserve_turn.is_pass order by t.n desc limit 1;
  total := coalesce(last.spent, 0) + cost;

  -- The newest turn that, with all after it and this one, would come to more than the rate.
  select t.* into blocker from noeta._turn t
  where t.key = _reserve_turn.key and t.is_pass = _reserve_turn.is_pass and t.n >= last.tail
    and t.spent >= total - rate
  order by t.n limit 1;

  turn := greatest(
    earliest, last.next_at, case when blocker.spent_before < total - rate then blocker.until end,
    (select p.until from noeta._pause p where p.key = _reserve_turn.key)
  );
  if turn > latest then
    return turn;
  end if;

  delete from noeta._turn t
  where t.key = _reserve_turn.key and t.is_pass = _reserve_turn.is_pass and t.n >= last.tail and t.n < blocker.n;
  -- A caller whose snapshot is older than the last turn meets it here, and gets 40001.
  insert into noeta._turn (key, is_pass, n, tail, next_at, until, spent_before, spent)
  values (
    key, is_pass, coalesce(last.n, 0) + 1, coalesce(blocker.n, last.tail, 1),
    turn + make_interval(secs => seconds * (cost / rate)::float8), turn + make_interval(secs => seconds),
    total - cost, total
  )
  on conflict do nothing;
  return turn;
end
$$;

-- sql/throttles/_lock_throttle.sql
-- Checks a throttle's key, and makes the caller the only one to use it until its transaction ends.
create or replace function noeta._lock_throttle(key text) returns void
language plpgsql as $$
begin
  perform noeta._id(null, 'a throttle''s key', to_jsonb(key));
  if noeta._scope() is not null and noeta._bound_tenant() is not null then
    raise 'throttles are shared by all tenants, so a role that is bound to one cannot use them' using errcode = '42501';
  end if;
  perform pg_advisory_xact_lock(hashtext('noeta.throttles'), hashtext(key));
end
$$;

-- sql/throttles/_drop_old_turns.sql
-- Forgets turns and pauses that no longer count.
create or replace function noeta._drop_old_turns(most int) returns void
language plpgsql as $$
declare
  now timestamptz := noeta._now();
begin
  delete from noeta._turn t where t.ctid = any(array(
    select old.ctid from noeta._turn old where old.until < now order by old.until limit most for update skip locked
  ));
  delete from noeta._pause p where p.key = any(array(
    select old.key from noeta._pause old where old.until < now limit most for update skip locked
  ));
end
$$;

-- sql/back/retry.sql
create or replace function noeta.retry(task_id text, from_step text default null, on_behalf_of text default null) returns bigint
language plpgsql as $$
declare
  task noeta._state;
begin
  perform noeta._await_cleanup(array[task_id]);
  task := (noeta._load(array[task_id], patient => true))[1];
  if task.task_id is null then
    raise 'task %: no such task', left(task_id, 512) using errcode = 'NT001';
  elsif task.parent_id is not null then
    raise 'task %: it is a child, so retry its root, %', task_id, task.root_id using errcode = '22023';
  elsif noeta._is_purging(task_id) then
    raise 'task %: it is being purged', task_id using errcode = 'NT001';
  end if;

  if coalesce(task.outcome, '') not in ('failed', 'cancelled') then
    if task.outcome is not null or not noeta._retry_turn(task, from_step, noeta._ordered_by(task_id, on_behalf_of)) then
      raise 'task %: only a failed or cancelled task can be retried, and it is %',
        task_id, coalesce(task.outcome, task.status) using errcode = '22023';
    end if;
  elsif not noeta._retry(task, from_step, noeta._ordered_by(task_id, on_behalf_of)) then
    raise 'task %: neither it nor a child that it needs has a step "%"', task_id, left(from_step, 512)
      using errcode = '22023';
  end if;
  return (select t.seq from noeta._task t where t.task_id = retry.task_id);
end
$$;

comment on function noeta.retry is
'Makes a failed or cancelled root task go on under the same id, and returns the seq of its `TaskRetried`. It goes on
from the step that failed, or from `from_step`, which is a step''s name, a child''s kind, or the `op` number of either.
Earlier steps stand, and so do the signals, messages and answers that it had. Failed and cancelled children that it
needs are retried with it, and a `from_step` that it does not have is looked for in them.

If a step, a child or a signal was begun after the failure, that may have undone earlier steps. Then it raises `22023`
until a step is named. It also does while a cancelled child is still cleaning up, though it first gives one three
seconds from the task''s end. It needs `approver` access, and records the caller''s role and `on_behalf_of`.

A live conversation can be retried between turns. Its last turn then goes on, if that failed, was stopped, or was cut
short by `rewind`. After a turn that was answered, it raises `22023`: rewind to the answer first.';

-- sql/back/retry_many.sql
create or replace function noeta.retry_many(task_ids text[], from_step text default null, on_behalf_of text default null)
returns table (task_id text, error_code text, error text)
language plpgsql as $$
begin
  if cardinality(task_ids) > 1000 then
    raise '% tasks in one call, over the limit of 1000', cardinality(task_ids) using errcode = '54000';
  end if;
  perform noeta._await_cleanup(task_ids);
  perform noeta._lock_rows(task_ids, patient => true);

  foreach task_id in array coalesce(task_ids, '{}') loop
    error_code := null;
    error := null;
    begin
      perform noeta.retry(task_id, from_step, on_behalf_of);
    exception when sqlstate '22023' or sqlstate '54000' or sqlstate 'NT001' then
      get stacked diagnostics error_code = returned_sqlstate, error = message_text;
    end;
    return next;
  end loop;
end
$$;

comment on function noeta.retry_many is
'Calls `retry` for each of up to 1,000 tasks, and returns a row for each, in order. One that is refused has its
`error_code` and `error`, and does not hold the others back. To retry all that failed in `charge` in the last hour:

```sql
select * from noeta.retry_many(array(
  select task_id from noeta.tasks
  where outcome = ''failed'' and parent_id is null and error ->> ''step'' = ''charge''
    and ended_at > now() - interval ''1 hour''
));
```';

-- sql/back/fork.sql
create or replace function noeta.fork(
  task_id text, before_seq bigint, new_task_id text default null, on_behalf_of text default null
) returns text
language plpgsql as $$
declare
  id text := coalesce(noeta._id(task_id, 'new_task_id', to_jsonb(new_task_id), false), noeta._new_id());
  origin jsonb := jsonb_build_object('from', task_id, 'before_seq', before_seq);
  source noeta._state;
  task noeta._state;
  files text[];
  at_entry boolean;
begin
  select t.* into source from noeta._state t where t.task_id = fork.task_id;
  if not found then
    raise 'task %: no such task', left(task_id, 512) using errcode = 'NT001';
  elsif (before_seq between 2 and source.seq + 1) is not true then
    raise 'task %: before_seq must be from 2 to %, not %', task_id, source.seq + 1, before_seq using errcode = '22023';
  end if;

  files := array(select f.id from noeta._file f where f.task_id = source.task_id and f.seq < before_seq);
  at_entry := exists (
    select from noeta._event e
    where e.task_id = source.task_id and e.seq = before_seq and e.type in ('MessageAdded', 'ModelReplied')
  );

  if not noeta._copy_past(source, before_seq, id) then
    if not exists (
      select from noeta._event e
      where e.task_id = id and e.seq = before_seq and e.type = 'TaskForked' and e.data @> origin
        and exists (select from noeta._state t where t.task_id = id)
    ) then
      raise 'task %: cannot fork it as %: another task has that id', task_id, id using errcode = '22023';
    end if;
    return id;
  end if;

  task := noeta._relabel((noeta._load(array[id], patient => true))[1], source.labels);
  perform noeta._check_past(task, task_id);
  -- The original is not locked, so it may have been deleted since its log was copied.
  if noeta._share_files(task_id, id, files, null) < cardinality(files) then
    raise 'task %: no such task', task_id using errcode = 'NT001';
  end if;
  task.forked_seq := before_seq;
  perform noeta._save(array[noeta._log(task, 'TaskForked', origin || noeta._ordered_by(task_id, on_behalf_of))]);
  perform noeta._reopen(id);
  perform noeta._branch(id, at_entry, noeta._ordered_by(task_id, on_behalf_of));
  return id;
end
$$;

comment on function noeta.fork is
'Creates a root task whose past is a copy of this task''s log before `before_seq`, with the items that it had taken by
then, and returns its id. It goes on from there by itself, with idempotency keys of its own. The original, which may be
alive, is untouched, and either can be pruned alone. Repeating a call with the same `new_task_id` changes nothing.

An agent that is forked before a `user` or `assistant` entry rests there, as after `rewind`, until `say` or
`retry`. A fork from before a rewind has what that rewind forgot. A fork shares the original''s files without a copy.

It raises `22023` for a point at which the task was cancelled, had a child whose end it had not yet read, or which
`prune` has dropped. It needs `approver` access, and records the caller''s role and `on_behalf_of`.';

-- sql/back/fork_many.sql
create or replace function noeta.fork_many(task_ids text[], before_step text, on_behalf_of text default null)
returns table (task_id text, new_task_id text, error_code text, error text)
language plpgsql as $$
declare
  task noeta._state;
  seq bigint;
begin
  if cardinality(task_ids) > 1000 then
    raise '% tasks in one call, over the limit of 1000', cardinality(task_ids) using errcode = '54000';
  end if;
  perform noeta._id(null, 'before_step', to_jsonb(before_step));

  foreach task_id in array coalesce(task_ids, '{}') loop
    new_task_id := null;
    error_code := null;
    error := null;
    begin
      select t.* into task from noeta._state t where t.task_id = fork_many.task_id;
      seq := (noeta._find_step(task, before_step)).seq;
      if seq is null and task.task_id is not null then
        raise 'task %: it has no step "%"', task_id, before_step using errcode = '22023';
      end if;
      new_task_id := noeta.fork(task_id, seq, null, on_behalf_of);
    exception when sqlstate '22023' or sqlstate '54000' or sqlstate 'NT001' then
      get stacked diagnostics error_code = returned_sqlstate, error = message_text;
    end;
    return next;
  end loop;
end
$$;

comment on function noeta.fork_many is
'Forks each of up to 1,000 workflows just before a step, which is named as for `retry`, and returns a row for each, in
order. One that is refused has its `error_code` and `error`, and does not hold the others back.';

-- sql/back/rewind.sql
create or replace function noeta.rewind(task_id text, before_seq bigint, on_behalf_of text default null) returns bigint
language plpgsql as $$
declare
  ordered_by jsonb := noeta._ordered_by(task_id, on_behalf_of);
  task noeta._state;
begin
  perform noeta._lock('{}', array[task_id], patient => true);
  task := (noeta._load(array[task_id], patient => true))[1];
  if task.task_id is null then
    raise 'task %: no such task', left(task_id, 512) using errcode = 'NT001';
  elsif task.status = 'ended' then
    raise 'task %: it has ended (%)', task_id, task.outcome using errcode = 'NT002', hint = 'noeta.fork can branch it.';
  elsif task.parent_id is not null then
    raise 'task %: it is a child, so rewind its root, %', task_id, task.root_id using errcode = '22023';
  elsif task.cancel_seq is not null then
    raise 'task %: it is cancelled, so it cannot be rewound', task_id using errcode = '22023';
  elsif noeta._has_steps(task) then
    raise 'task %: it is a workflow with steps, so use retry or fork', task_id using errcode = '22023';
  elsif (before_seq between task.log_from + 1 and task.seq) is not true or not exists (
    select from noeta._remembered(
      task_id, least(before_seq, task.seq) - 1, least(before_seq, task.seq) + 1, '{MessageAdded,ModelReplied}', 1, false
    )
  ) then
    raise 'task %: before_seq must be the seq of a user or assistant entry in its transcript, and % is not',
      task_id, before_seq using errcode = '22023';
  end if;

  perform noeta._deliver(array(
    select (
      child.task_id, '{"type": "Cancel", "reason": "the call that started it was rewound", "turn_only": false}',
      null, true, true, noeta._sender(task.task_id)
    )::noeta._delivery
    from noeta._task child
    where child.parent_id = task.task_id and child.outcome is null and child.cancel_seq is null and child.task_id in (
      select e.data ->> 'child_id' from noeta._event e
      where e.task_id = task.task_id and e.seq >= before_seq and e.type = 'ChildSpawned'
    )
  ));

  if task.has_requests then
    perform noeta._close_requests(task);
  end if;
  delete from noeta._snapshot s where s.task_id = task.task_id;
  task.snapshot_seq := null;
  task := noeta._land(task);
  task.interrupted := false;
  task.in_doubt := null;
  task.seals := 0;
  task.handed_seq := task.taken_seq;
  task.inbox_read_seq := task.taken_seq;

  perform noeta._rewind_timers(task_id, before_seq);
  task := noeta._log_rewind(noeta._recall(task), before_seq, ordered_by);
  perform noeta._save(array[task]);
  return task.seq;
end
$$;

comment on function noeta.rewind is
'Makes a conversation forget one of its `user` or `assistant` entries and all that came after, and returns the seq of
its `TaskRewound`. Then `say` is an edit, and `retry` has the model answer again. The task must be a live root that is
not cancelled and is not a workflow with steps. It needs `approver` access, and records the caller''s role and
`on_behalf_of`.

It works at any moment. The holder loses its claim, queued messages are forgotten, open requests are closed, and a
stopped task goes on. Children that were started in the forgotten part are cancelled. Timers go back to what they were,
except that one which has fired since stays as it is. What tools have done stays done, and what models have cost still
counts.

The view `events` keeps the forgotten events. `claim`, `take` and `transcript` leave them out. A request''s id
cannot be used again after a rewind, so a late answer approves nothing new.';

-- sql/back/_retry.sql
-- Sends a locked, ended task back, with the children that it needs, and saves it. Returns false if a step was named
-- that none of them has.
--
-- The log is only added to. TaskRetried makes void the records of every operation from "from_op" on, and of the earlier
-- ones in "again"; the Cancel; and the ends of the "children" that go back too.
create or replace function noeta._retry(task noeta._state, from_step text, ordered_by jsonb) returns boolean
language plpgsql as $$
declare
  id text := task.task_id;
  fault jsonb := noeta._fault(task);
  from_op numeric := (fault -> 'calls')::numeric;
  named record := noeta._find_step(task, from_step);
  matched boolean := from_step is null or named.op is not null;
  children text[] := noeta._needed_children(task, from_op, fault -> 'handled');
  again numeric[];
  child noeta._state;
  unreported noeta._state[];
  culprit text;
begin
  select t.task_id into culprit from noeta._task t where t.parent_id = id and t.outcome is null limit 1;
  if found then
    raise 'task %: its child % is still cleaning up, so try again when that has ended', id, culprit
      using errcode = '22023';
  end if;

  if named.op is null then
    select string_agg(distinct format('%s "%s"', r.data ->> 'on', r.data ->> 'name'), ', ') into culprit
    from noeta._standing(id, task.log_from, task.seq) r
    where r.op >= from_op and r.data ->> 'on' in ('step', 'transaction', 'spawn', 'send', 'cancel');
    if culprit is not null then
      raise 'task %: after it went wrong it ran %, which may have undone earlier steps, so name the step to go on from',
        id, left(culprit, 1000) using errcode = '22023';
    end if;
  elsif named.op >= from_op and task.cancel_seq is not null then
    raise 'task %: "%" came after its cancel, so name an earlier step', id, from_step using errcode = '22023';
  elsif named.op >= from_op then
    -- It is part of how the task dealt with the failure, which therefore stands.
    from_op := named.op;
    fault := fault || '{"ops": []}';
    children := '{}';
  elsif (fault -> 'ops' @> to_jsonb(named.op) or named.child_id = any(children)) is not true then
    from_op := named.op;
    children := noeta._needed_children(task, from_op, fault -> 'handled');
  end if;

  again := array(
    select op from (
      select jsonb_array_elements(fault -> 'ops')::numeric
      union
      select r.op from noeta._standing(id, task.log_from, task.seq) r where r.data ? 'skipped'
    ) listed (op)
    where op < from_op order by op
  );

  if task.has_children then
    perform noeta._lock_rows(children, patient => true);
    foreach child in array noeta._load(children, patient => true) loop
      continue when child.task_id is null;
      matched := noeta._retry(child, case when named.op is null then from_step end, ordered_by) or matched;
    end loop;
    update noeta._inbox i set dedupe_key = null
    where i.task_id = id and i.seq = any(array(select noeta._first_seq(id, 'child:' || c) from unnest(children) c));

    -- These ended after the task did, when there was nobody to tell.
    for child in
      select t.* from noeta._state t
      where t.parent_id = id and t.outcome is not null and noeta._first_seq(id, 'child:' || t.task_id) is null
      order by t.ended_at, t.task_id
    loop
      child.has_children := false;
      child.new_events := array(
        select (e.seq, e.type, e.data)::noeta._entry from noeta._event e
        where e.task_id = child.task_id and e.seq = child.seq
      );
      unreported := array_append(unreported, child);
    end loop;
  end if;

  -- All that came before goes into the log first, so that a reader can tell which Cancels and ends are void.
  task := noeta._take_all(task);
  if task.cancel_seq is not null or task.has_children or noeta._has_messages(task)
    or exists (select from noeta._standing(id, task.log_from, task.seq)) then
    task.protocol := greatest(task.protocol, 2);
  end if;

  perform noeta._save(array[noeta._log(task, 'TaskRetried', ordered_by || jsonb_build_object(
    'from_step', from_step, 'from_op', from_op, 'again', again, 'children', children
  ))]);
  perform noeta._reopen(id);
  if unreported is not null then
    perform noeta._report_ends(unreported);
  end if;
  return matched;
end
$$;

-- sql/back/_fault.sql
-- Where an ended task went wrong: how many "calls" it had made by then, the "ops" among those that came to nothing, and
-- the failed children that it had "handled". Its last holder says so in "end". If it did not, this reads the log.
create or replace function noeta._fault(task noeta._state) returns jsonb
language plpgsql stable as $$
declare
  ending jsonb;
  fault jsonb;
  failed_at bigint;
begin
  select e.data into ending from noeta._event e where e.task_id = task.task_id and e.seq = task.seq;
  if ending ? 'fault' then
    return '{"ops": [], "handled": []}' || jsonb_strip_nulls(ending -> 'fault');
  end if;

  select least(task.seq, (
    select max(r.seq) from noeta._standing(task.task_id, task.log_from, task.seq) r
    where r.type = 'StepFinished' and starts_with(ending #>> '{error,traceback}', r.data #>> '{error,traceback}')
  ), min(e.seq))
  into failed_at
  from noeta._event e, jsonb_array_elements(e.data -> 'items') item
  where e.task_id = task.task_id and e.seq > task.log_from and e.type = 'InputTaken' and (
    (item -> 'seq')::bigint = task.cancel_seq
    or starts_with(ending #>> '{error,message}', format('task %s ', item ->> 'child_id'))
  );

  with last as (
    select distinct on (r.op) r.*, min(r.seq) over (partition by r.op) as first_seq
    from noeta._standing(task.task_id, task.log_from, task.seq) r order by r.op, r.seq desc
  ),
  made as (
    select coalesce(max(last.op) + 1, 0) as calls, max(last.first_seq) as seq from last
    where last.first_seq <= failed_at
  )
  select jsonb_build_object(
    'calls', made.calls,
    'ops', array(
      select last.op from last
      where case last.type
        when 'StepFinished' then not last.data ? 'result' and (last.seq >= failed_at or last.data ? 'retry_at')
        when 'StepStarted' then not exists (
          select from noeta._inbox i
          where i.task_id = task.task_id and i.at >= last.at and i.item #>> '{resume,action}' = 'result'
        )
      end
    ),
    'handled', array(
      select item ->> 'child_id' from noeta._event e, jsonb_array_elements(e.data -> 'items') item
      where e.task_id = task.task_id and e.seq between task.log_from and least(coalesce(made.seq, 0), failed_at - 1)
        and e.type = 'InputTaken' and item ->> 'status' <> 'completed'
    )
  )
  into fault from made;
  return fault;
end
$$;

-- sql/back/_find_step.sql
-- The step, transaction or child that a person means, by its number or else by its name, with its first record's seq.
create or replace function noeta._find_step(task noeta._state, named text, out op numeric, out seq bigint, out child_id text)
language plpgsql stable as $$
declare
  ops numeric[];
begin
  with step as materialized (
    select r.op, min(r.seq) as seq, min(r.data ->> 'name') as name, min(r.data ->> 'child_id') as child_id
    from noeta._standing(task.task_id, task.log_from, task.seq + 1) r
    where r.data ->> 'on' in ('step', 'transaction', 'spawn') group by r.op
  )
  select array_agg(step.op order by step.op), min(step.seq), min(step.child_id) into ops, seq, child_id from step
  where named = case when named in (select s.op::text from step s) then step.op::text else step.name end;

  if cardinality(ops) > 1 then
    raise 'task %: % steps are named "%", so give the number of one: %',
      task.task_id, cardinality(ops), named, left(array_to_string(ops, ', '), 1000) using errcode = '22023';
  end if;
  op := ops[1];
end
$$;

-- sql/back/_needed_children.sql
-- The children that failed or were cancelled, and whose results a task will want if it goes on from "from_op". Those
-- that it had dealt with, cancelled, or heard of before it restarted are not among them.
create or replace function noeta._needed_children(task noeta._state, from_op numeric, handled jsonb) returns text[]
language plpgsql stable as $$
begin
  return array(
    select t.task_id from noeta._task t
    where t.parent_id = task.task_id and t.outcome <> 'completed'
      and (noeta._first_seq(task.task_id, 'child:' || t.task_id) <= noeta._taken_before(task.task_id, task.log_from))
        is not true
    except select jsonb_array_elements_text(handled)
    except select r.data ->> 'to' from noeta._standing(task.task_id, task.log_from, task.seq + 1) r
    where r.op < from_op and r.data ->> 'on' = 'cancel'
    except (
      select e.data ->> 'child_id' from noeta._event e
      where e.task_id = task.task_id and e.seq > task.log_from and e.type = 'ChildSpawned' and e.data ? 'op'
      except select r.data ->> 'child_id' from noeta._standing(task.task_id, task.log_from, task.seq + 1) r
      where r.op < from_op
    )
    order by 1
  );
end
$$;

-- sql/back/_await_cleanup.sql
-- A task's end cancels its children, so one who retries it at once finds them still alive. This gives them until three
-- seconds after that end. It must come before any lock, since they report to their parents' rows.
create or replace function noeta._await_cleanup(task_ids text[]) returns void
language plpgsql as $$
declare
  task record;
begin
  for task in
    select t.task_id, clock_timestamp() + least(t.ended_at - noeta._now(), '0 s') + interval '3 s' as until
    from noeta._state t
    where t.task_id = any(task_ids) and t.parent_id is null and t.has_children and t.outcome <> 'completed'
  loop
    while clock_timestamp() < task.until and noeta._ended_tree(task.task_id, null, 'infinity') is null loop
      perform pg_sleep(0.05);
    end loop;
  end loop;
end
$$;

-- sql/back/_standing.sql
-- A workflow's records of its operations that count, between two seqs: those that no later retry there has made void.
create or replace function noeta._standing(task_id text, from_seq bigint, before_seq bigint)
returns table (seq bigint, type text, op numeric, data jsonb, at timestamptz)
language plpgsql stable as $$
declare
  seqs bigint[];
  from_ops numeric[];
  again jsonb;
begin
  with retry as materialized (
    select e.seq, e.data from noeta._event e
    where e.task_id = _standing.task_id and e.seq between from_seq and before_seq - 1 and e.type = 'TaskRetried'
  )
  select array_agg(r.seq), array_agg((r.data -> 'from_op')::numeric), (
    select jsonb_object_agg(one, retry.seq order by retry.seq)
    from retry, jsonb_array_elements_text(retry.data -> 'again') one
  )
  into seqs, from_ops, again from retry r;

  return query
  select r.seq, r.type, r.op, r.data, r.at
  from (
    select e.seq, e.type, e.data, e.at, case jsonb_typeof(e.data -> 'op') when 'number' then e.data -> 'op' end::numeric
    from noeta._event e where e.task_id = _standing.task_id and e.seq between from_seq and before_seq - 1
    offset 0
  ) r (seq, type, data, at, op)
  where r.op is not null and ((again -> r.op::text)::bigint > r.seq) is not true
    and not exists (select from unnest(seqs, from_ops) v (seq, from_op) where v.seq > r.seq and v.from_op <= r.op);
end
$$;

-- sql/back/_taken_before.sql
-- How far a task's inbox had been taken into its log, as of this event.
create or replace function noeta._taken_before(task_id text, seq bigint) returns bigint
language plpgsql stable as $$
begin
  return coalesce((
    select (e.data -> 'through')::bigint from noeta._event e
    where e.task_id = _taken_before.task_id and e.seq <= _taken_before.seq and e.type in ('InputTaken', 'TaskRestarted')
    order by e.seq desc limit 1
  ), 0);
end
$$;

-- sql/back/_copy_past.sql
-- Creates a root task with another's log before a seq, from its last restart on, and the inbox that goes with that.
-- Returns false if the id is taken. It is one statement, so that a prune cannot take away half of what it reads.
create or replace function noeta._copy_past(source noeta._state, before_seq bigint, new_id text) returns boolean
language plpgsql as $$
declare
  now timestamptz := noeta._now();
  missing bigint;
begin
  with past as materialized (
    select coalesce(max(e.seq), 1) as log_from, noeta._taken_before(source.task_id, before_seq - 1) as taken
    from noeta._event e where e.task_id = source.task_id and e.seq < before_seq and e.type = 'TaskRestarted'
  ),

  created as (
    insert into noeta._task as t (
      task_id, kind, queue, status, unattended, labels, created_at, ready_at, root_id, depth, epoch, protocol,
      priority, lane, concurrency_key, concurrency_limit, seq, log_from, inbox_seq, taken_seq, handed_seq,
      tenant, share, context, holds, timeout
    )
    select
      new_id, source.kind, source.queue, 'ready', source.unattended, '{}', now, now, new_id, 0, source.epoch,
      greatest(source.protocol, case
        when exists (select from noeta._standing(source.task_id, past.log_from, before_seq)) then 2
      end),
      source.priority, coalesce(source.held_lane, source.lane), source.concurrency_key, source.concurrency_limit,
      before_seq - 1, past.log_from, past.taken, past.taken, past.taken,
      source.tenant, source.share, source.context, source.holds, source.timeout
    from past
    on conflict do nothing
    returning t.log_from, t.taken_seq
  ),

  logged as (
    insert into noeta._event as copy (task_id, seq, type, data, epoch, at, bytes)
    select
      new_id, e.seq, e.type, case e.seq when 1 then e.data - '{parent_id,group,start_at,unique_key}'::text[] else e.data end,
      e.epoch, case e.seq when 1 then now else e.at end, e.bytes
    from created, noeta._event e
    where e.task_id = source.task_id and e.seq < before_seq and (e.seq = 1 or e.seq >= created.log_from)
    returning copy.seq
  ),

  received as (
    insert into noeta._inbox (task_id, seq, item, dedupe_key, wake, sender, at, bytes)
    select
      new_id, i.seq, i.item, i.dedupe_key, i.wake,
      case when i.sender ->> 'task_id' = source.task_id then jsonb_set(i.sender, '{task_id}', to_jsonb(new_id))
        else i.sender
      end,
      i.at, i.bytes
    from created, noeta._inbox i where i.task_id = source.task_id and i.seq <= created.taken_seq
  )

  select before_seq - created.log_from - (select count(*) from logged where logged.seq >= created.log_from)
  into missing from created;

  if missing > 0 then
    raise 'task %: its log before seq % has been pruned', source.task_id, before_seq using errcode = '22023';
  end if;
  return missing is not null;
end
$$;

-- sql/back/_check_past.sql
-- Refuses a copied past from which a fork could not go on by itself.
create or replace function noeta._check_past(task noeta._state, source_id text) returns void
language plpgsql stable as $$
declare
  retried_at bigint;
  culprit text;
begin
  select max(e.seq) into retried_at from noeta._event e where e.task_id = task.task_id and e.type = 'TaskRetried';
  select min(e.seq) into culprit from noeta._event e
  where e.task_id = task.task_id and e.seq > coalesce(retried_at, 0) and e.type = 'InputTaken'
    and e.data -> 'items' @> '[{"type": "Cancel", "turn_only": false}]';
  if culprit is not null then
    raise 'task %: it was cancelled at seq %, so fork it before that', source_id, culprit using errcode = '22023';
  end if;

  select format('%s, begun at seq %s', r.data ->> 'child_id', r.seq) into culprit
  from noeta._standing(task.task_id, task.log_from, task.seq + 1) r
  where r.type = 'ChildSpawned' and not r.data ? 'detached'
    and noeta._first_seq(task.task_id, 'child:' || (r.data ->> 'child_id')) is null
  order by r.seq limit 1;
  if found then
    raise 'task %: a fork cannot share its child %, so fork it before that, or after it read the child''s end',
      source_id, culprit using errcode = '22023';
  end if;
end
$$;

-- sql/back/_reopen.sql
-- Makes a locked task ready to go on from what its log says, once a retry or a fork has been logged.
create or replace function noeta._reopen(task_id text) returns void
language plpgsql as $$
declare
  task noeta._state := noeta._close_wait((noeta._load(array[task_id], patient => true))[1]);
begin
  task.status := 'ready';
  task.ready_at := noeta._now();
  task.outcome := null;
  task.ended_at := null;
  task.cancel_seq := null;
  task.interrupt_seq := null;
  task.in_doubt := null;
  task.interrupted := false;
  task.seals := 0;
  task.kept_lost := task.kept_lost or task.kept;
  task.kept := false;
  task.closed := exists (
    select from noeta._standing(task_id, task.log_from, task.seq + 1) r where r.type = 'InboxClosed'
  );

  task := noeta._arm_timeout(noeta._touch(task, task.ready_at));
  if task.unique_key is not null and not task.closed and noeta._take_key(task, null) is not null then
    raise 'task %: another task has its unique key now', task_id using errcode = '22023';
  end if;

  -- A worker that does not fold the log gets the inputs of its last attempt again. A stop did not end an attempt.
  task.inbox_read_seq := noeta._taken_before(task_id, coalesce((
    select e.seq from noeta._event e
    where e.task_id = task.task_id and e.seq > task.log_from and e.type = 'Waiting' and not (
      e.data = '{"on": "message", "only": true}' and exists (
        select from noeta._event notice
        where notice.task_id = e.task_id and notice.seq = e.seq - 1 and notice.type = 'core/notice'
          and notice.data ->> 'origin' = 'system' and notice.data ? 'reason'
      )
    )
    order by e.seq desc limit 1
  ), task.log_from));

  insert into noeta._timer select m.* from noeta._timers_before(task_id, task.seq + 1, task.inbox_seq) m;
  task.timer_at := (select min(t.fire_at) from noeta._timer t where t.task_id = task.task_id);

  perform noeta._save(array[noeta._announce(task)]);
end
$$;

-- sql/back/_ordered_by.sql
-- Who is sending a task back, as the log records it.
create or replace function noeta._ordered_by(task_id text, on_behalf_of text) returns jsonb
language sql stable as $$
  select jsonb_strip_nulls(jsonb_build_object(
    'sender', noeta._sender(), 'on_behalf_of', noeta._id(task_id, 'on_behalf_of', to_jsonb(on_behalf_of), false)
  ))
$$;

-- sql/back/_retry_turn.sql
-- Has a locked, live conversation run its last turn again, and saves it. Returns false if the task is no conversation.
create or replace function noeta._retry_turn(task noeta._state, from_step text, ordered_by jsonb) returns boolean
language plpgsql as $$
declare
  id text := task.task_id;
begin
  if task.cancel_seq is not null or not noeta._has_messages(task) or noeta._has_steps(task) then
    return false;
  elsif from_step is not null then
    raise 'task %: it is a conversation, which has no step "%"', id, left(from_step, 512) using errcode = '22023';
  elsif noeta._open_turn(task) is not null then
    raise 'task %: its turn is still open, so stop that or wait for its end', id using errcode = '22023';
  elsif task.in_doubt is not null then
    raise 'task %: it has "%" in doubt, so use resume', id, task.in_doubt -> 0 ->> 'name' using errcode = '22023';
  elsif noeta._open_turn(task, retried => true) is null then
    raise 'task %: it has no turn that failed or was cut short: to have an answer written again, rewind to it first', id
      using errcode = '22023';
  end if;

  -- As when a holder releases it.
  task.interrupted := task.interrupted or noeta._has_effect(task.in_flight) is true;
  task := case when task.interrupted then task else noeta._land(task) end;
  -- A stop that came before the retry must come before it in the log too.
  task := noeta._recall(noeta._take_all(task));
  task.protocol := greatest(task.protocol, 2);
  perform noeta._save(array[noeta._log(
    task, 'TaskRetried', ordered_by || '{"from_step": null, "from_op": 0, "again": [], "children": []}'
  )]);
  return true;
end
$$;

-- sql/back/_branch.sql
-- Finishes the fork of a conversation: it forgets what its past had forgotten. If it was made before an entry, it also
-- has no turn and no queue, as if it had been rewound to there.
create or replace function noeta._branch(task_id text, at_entry boolean, ordered_by jsonb) returns void
language plpgsql as $$
declare
  task noeta._state := (noeta._load(array[task_id], patient => true))[1];
  rewound noeta._event;
begin
  for rewound in
    select e.* from noeta._event e where e.task_id = task.task_id and e.type = 'TaskRewound' order by e.seq
  loop
    perform noeta._forget(task_id, (rewound.data -> 'before_seq')::bigint, rewound.seq);
  end loop;

  -- A rewind may have forgotten items that the fork did not get, and whose seqs it will give to others.
  if at_entry and not noeta._has_steps(task) or (rewound.data -> 'through')::bigint > task.inbox_seq then
    task.inbox_read_seq := task.taken_seq;
    perform noeta._save(array[noeta._log_rewind(task, task.seq + 1, ordered_by)]);
  end if;
end
$$;

-- sql/back/_forget.sql
-- Notes that a rewind at this seq forgets the events from before_seq on, and so any earlier rewind among them.
create or replace function noeta._forget(task_id text, before_seq bigint, rewind_seq bigint) returns void
language plpgsql as $$
begin
  delete from noeta._forgotten f where f.task_id = _forget.task_id and f.last_seq >= before_seq;
  insert into noeta._forgotten (task_id, first_seq, last_seq)
  select _forget.task_id, before_seq, rewind_seq - 1 where before_seq < rewind_seq;
end
$$;

-- sql/back/_log_rewind.sql
-- What a task's own model calls, and the children whose ends it has taken, have used. A fork's past is not its own.
create or replace function noeta._own_usage(task noeta._state) returns jsonb
language plpgsql stable as $$
begin
  return (
    select coalesce(jsonb_object_agg(total.key, total.amount), '{}') from (
      select used.key, sum(noeta._amount(used.value)) as amount
      from noeta._event e,
        jsonb_path_query(e.data, case e.type
          when 'InputTaken' then '$.items[*] ? (@.type == "ChildEnded").usage' else '$.usage'
        end::jsonpath) usage,
        jsonb_each(case when jsonb_typeof(usage) = 'object' then usage end) used
      where e.task_id = task.task_id and e.seq > coalesce(task.forked_seq, 0)
        and (noeta._is_model_call(e.type) or e.type = 'InputTaken')
      group by used.key
    ) total
    where total.amount is not null
  );
end
$$;

-- Logs TaskRewound for a locked task whose timers and children are as they should be. The event has what a holder could
-- otherwise learn only from the events that it is no longer given.
create or replace function noeta._log_rewind(task noeta._state, before_seq bigint, ordered_by jsonb) returns noeta._state
language plpgsql as $$
begin
  task := noeta._log(task, 'TaskRewound', ordered_by || jsonb_build_object(
    'before_seq', before_seq, 'through', task.inbox_seq, 'usage', noeta._own_usage(task),
    'children', array(
      select c.task_id from noeta._task c
      where c.parent_id = task.task_id and c.outcome is null and c.cancel_seq is null order by c.task_id
    ),
    'timers', array(
      select jsonb_build_object('name', m.name, 'at', noeta._iso(m.fire_at), 'text', m.text) from noeta._timer m
      where m.task_id = task.task_id order by m.fire_at, m.set_seq, m.name
    )
  ));
  perform noeta._forget(task.task_id, before_seq, task.seq);

  -- From here on, this is the event that set them: see _timers_before.
  update noeta._timer m set set_seq = task.seq where m.task_id = task.task_id;
  task.timer_at := (select min(m.fire_at) from noeta._timer m where m.task_id = task.task_id);
  task.protocol := greatest(task.protocol, 2);
  return task;
end
$$;

-- sql/back/_rewind_timers.sql
-- Gives a locked task the timers that it had before an event. One of those that has fired since stays as it is now, so
-- that a job which sets its own next run goes on, and nothing fires twice.
create or replace function noeta._rewind_timers(task_id text, before_seq bigint) returns void
language plpgsql as $$
declare
  taken bigint := noeta._taken_before(task_id, before_seq);
  earlier noeta._timer[] := array(select m from noeta._timers_before(task_id, before_seq, taken) m);
  fired text[] := array(
    select m.name collate "default" from unnest(earlier) m
    intersect
    select i.item ->> 'name' from noeta._inbox i
    where i.task_id = _rewind_timers.task_id and i.seq > taken and i.item ->> 'type' = 'TimerFired'
  );
begin
  delete from noeta._timer m where m.task_id = _rewind_timers.task_id and m.name <> all(fired);
  insert into noeta._timer select m.* from unnest(earlier) m where m.name <> all(fired);
end
$$;

-- sql/back/_timers_before.sql
-- The timers that a task had just before an event, given how far its inbox went. They are those that its last rewind
-- listed or that it has set since, less those that had been cleared or had fired.
create or replace function noeta._timers_before(task_id text, before_seq bigint, inbox_seq bigint) returns setof noeta._timer
language plpgsql stable as $$
declare
  base noeta._event;
begin
  select e.* into base from noeta._event e
  where e.task_id = _timers_before.task_id and e.seq < before_seq and e.type in ('TaskRestarted', 'TaskRewound')
  order by e.seq desc limit 1;

  return query
  select
    _timers_before.task_id collate "C", last.name collate "C",
    noeta._time(_timers_before.task_id, 'at', last.timer -> 'at'), last.timer ->> 'text', last.seq
  from (
    select distinct on (1) given.timer ->> 'name' as name, given.seq, given.timer
    from (
      select base.seq, jsonb_array_elements(base.data -> 'timers')
      union all
      select e.seq, e.data from noeta._event e
      where e.task_id = _timers_before.task_id and e.seq > coalesce(base.seq, 0) and e.seq < before_seq
        and e.type = 'core/timer'
    ) given (seq, timer)
    order by 1, given.seq desc
  ) last
  where last.timer -> 'at' <> 'null'
    and (noeta._first_seq(_timers_before.task_id, format('timer:%s:%s', last.name, last.seq)) <= inbox_seq) is not true;
end
$$;

-- sql/back/_recall.sql
-- Takes a locked, live task from its holder, its wait or its stop, and makes it ready, so that its log is read afresh.
create or replace function noeta._recall(task noeta._state) returns noeta._state
language plpgsql as $$
begin
  if task.holder is not null then
    perform noeta._tell('worker', task.holder, task.task_id);
    perform noeta._announce_room(array_remove(array[task.lane], 0::bigint));
  end if;
  if task.stopped is not null then
    task.stopped := null;
    perform noeta._tell('requests', '', task.task_id);
  end if;

  task := noeta._drop_claim(noeta._close_wait(task));
  task.status := 'ready';
  task.ready_at := noeta._now();
  return noeta._announce(noeta._touch(task, task.ready_at));
end
$$;

-- sql/back/_take_all.sql
-- Puts all of a locked task's unread items into its log.
create or replace function noeta._take_all(task noeta._state) returns noeta._state
language plpgsql as $$
begin
  task.handed_seq := task.taken_seq;
  while task.taken_seq < task.inbox_seq loop
    task := noeta._take(task, noeta._now());
  end loop;
  return task;
end
$$;

-- sql/back/_has_steps.sql
-- Whether a task's log has the records of a workflow's operations.
create or replace function noeta._has_steps(task noeta._state) returns boolean
language plpgsql stable as $$
begin
  return exists (
    select from noeta._event e
    where e.task_id = task.task_id and e.seq > task.log_from and jsonb_typeof(e.data -> 'op') = 'number'
  );
end
$$;

-- sql/back/_has_messages.sql
-- Whether a task is a conversation: a message has joined it, though that may have been rewound.
create or replace function noeta._has_messages(task noeta._state) returns boolean
language plpgsql stable as $$
begin
  return exists (
    select from noeta._event e
    where e.task_id = task.task_id and e.seq > task.log_from and e.type in ('MessageAdded', 'TaskRewound')
  );
end
$$;

-- sql/deploys/_pass_on.sql
-- Hands back a task whose log does not fit its holder's code. It stops only if every live worker has tried it.
-- Otherwise it waits as it did, with its requests open, for one of those to adopt it. In case they go away first, it
-- falls due after a while, and the question is asked again.
create or replace function noeta._pass_on(task noeta._state, code text, notice text, cleanup boolean, now timestamptz)
returns noeta._state
language plpgsql as $$
declare
  tried text[];
begin
  -- "tried" outlasts the task's progress on another worker, since code that does not fit a log fits no longer one. It
  -- keeps only the workers that are still registered.
  insert into noeta._misfit as m (task_id, queue, at, epoch, tried)
  values (task.task_id, task.queue, clock_timestamp(), task.epoch, array_remove(array[code], null))
  on conflict on constraint _misfit_pkey do update set
    at = excluded.at, epoch = excluded.epoch,
    tried = excluded.tried || array(
      select w.code from noeta._worker w
      where w.queue = task.queue and w.code = any(m.tried) and w.code <> all(excluded.tried)
    )
  returning m.tried into tried;

  if task.stopped is not null and task.wait_seq is not null then
    task.status := 'waiting';
    return noeta._settle(noeta._drop_claim(task), now);
  end if;
  task.stopped := null;

  if task.in_flight is not null or not exists (
    select from noeta._worker w
    where w.queue = task.queue and w.until > clock_timestamp() and task.kind = any(w.kinds)
      and w.speaks >= task.protocol and w.code <> all(tried)
  ) then
    return noeta._park(task, 'code_changed', notice, cleanup, now);
  end if;

  task := noeta._drop_claim(task);
  task.status := case when task.inbox_seq > task.taken_seq then 'ready' else 'waiting' end;
  task.ready_at := case task.status when 'ready' then now else least(noeta._due_at(task), now + interval '5 s') end;
  return noeta._announce(task);
end
$$;

-- sql/deploys/_untried.sql
-- The tasks that did not fit another worker's code, and that this one has yet to try, oldest first.
--
-- One that has stopped is left alone for a worker's first two seconds. That is for those who deploy a fix and then call
-- resume, which refuses a task that has gone on by itself.
create or replace function noeta._untried(worker noeta._worker) returns table (task_id text, at timestamptz, from_when timestamptz)
language sql stable as $$
  select m.task_id, m.at, case when t.stopped is null then worker.since else worker.since + interval '2 s' end
  from noeta._misfit m, lateral (
    select t.stopped from noeta._task t
    where t.task_id = m.task_id and t.epoch = m.epoch and t.status = 'waiting' and t.kind = any(worker.kinds)
      and t.protocol <= worker.speaks
    offset 0
  ) t
  where m.queue = worker.queue and m.at >= worker.tried_before and worker.code <> all(m.tried)
  order by m.at
$$;

-- sql/deploys/_register.sql
-- Notes, every five seconds or so, that a worker with this code serves a queue. Returns its entry.
create or replace function noeta._register(code text, queue text, kinds text[], speaks smallint) returns noeta._worker
language plpgsql as $$
declare
  worker noeta._worker;
  now timestamptz := clock_timestamp();
begin
  select w.* into worker from noeta._worker w where w.queue = _register.queue and w.code = _register.code;
  if worker.until > now + interval '10 s' then
    return worker;
  elsif not found then
    worker := (queue, code, kinds, speaks, now, now, '-infinity');
  end if;

  worker.until := now + interval '15 s';
  -- The margin is for an entry whose transaction has yet to commit.
  worker.tried_before := least(now - interval '10 s', (select u.at from noeta._untried(worker) u limit 1));
  insert into noeta._worker select worker.*
  on conflict on constraint _worker_pkey do update set until = excluded.until, tried_before = excluded.tried_before;
  return worker;
end
$$;

-- sql/deploys/_adopt.sql
-- Locks up to "most" of the tasks that a worker has yet to try, as far as their concurrency keys allow.
create or replace function noeta._adopt(worker noeta._worker, most int) returns text[]
language plpgsql as $$
declare
  task record;
  adopted text[] := array[]::text[];
  lanes bigint[] := array[]::bigint[];
begin
  for task in
    select t.* from (
      select u.task_id from noeta._untried(worker) u where u.from_when <= clock_timestamp() limit most + 100
    ) u, lateral (
      select t.task_id, t.lane, t.concurrency_limit from noeta._task t
      where t.task_id = u.task_id and t.status = 'waiting' and t.holder is null
        and t.epoch = (select m.epoch from noeta._misfit m where m.task_id = u.task_id)
      for no key update skip locked
    ) t
  loop
    if task.lane <> 0 then
      continue when not noeta._lock_lane(task.lane);
      continue when noeta._held_in(task.lane) + cardinality(array_positions(lanes, task.lane)) >= task.concurrency_limit;
      lanes := array_append(lanes, task.lane);
    end if;
    adopted := array_append(adopted, task.task_id);
    exit when cardinality(adopted) = most;
  end loop;
  return adopted;
end
$$;

-- sql/deploys/_adopt_at.sql
-- When a worker must next claim: to renew its entry, or to adopt a task.
create or replace function noeta._adopt_at(code text, queue text) returns timestamptz
language plpgsql stable as $$
declare
  worker noeta._worker;
begin
  select w.* into worker from noeta._worker w where w.queue = _adopt_at.queue and w.code = _adopt_at.code;
  return coalesce(
    least(worker.until - interval '10 s', (select u.from_when from noeta._untried(worker) u limit 1)),
    statement_timestamp()
  );
end
$$;

-- sql/deploys/leave.sql
create or replace function noeta.leave(code text) returns void
language plpgsql as $$
begin
  perform noeta._require_no_scope('leave');
  delete from noeta._worker w where w.code = leave.code;
end
$$;

comment on function noeta.leave is
'Says that the worker which claimed with this `code` is stopping, so that no task waits for it to try. Without this
call, it counts as gone 15 seconds after its last claim.';

-- sql/deploys/_has_old_agent.sql
-- Whether an agent of 0.1.0 holds this task now. Later agents raise the task's protocol with their first append.
create or replace function noeta._has_old_agent(task noeta._state) returns boolean
language plpgsql stable as $$
begin
  if task.holder is null or task.protocol >= 2 then
    return false;
  end if;
  return noeta._lease_until(task) > noeta._now() and (
    select e.epoch = task.epoch from noeta._event e
    where e.task_id = task.task_id and (e.epoch <> task.epoch or e.type in ('ModelCalled', 'ToolStarted'))
    order by e.seq desc limit 1
  );
end
$$;

-- sql/deploys/_needs_protocol_2.sql
-- Keeps a locked task from 0.1.0's workers, which would misread "what". That is refused while their agent holds it.
create or replace function noeta._needs_protocol_2(task noeta._state, what text) returns noeta._state
language plpgsql stable as $$
begin
  if noeta._has_old_agent(task) then
    raise 'task %: a worker of noeta-pg 0.1.0 is running it, and would misread %', task.task_id, what
      using errcode = '22023', hint = 'Try again once the task is waiting, or upgrade that worker.';
  end if;
  task.protocol := greatest(task.protocol, 2);
  return task;
end
$$;

-- sql/conversations/transcript.sql
create or replace function noeta.transcript(task_id text, after_seq bigint default 0)
returns table (seq bigint, role text, text text, data jsonb, at timestamptz)
language plpgsql stable as $$
begin
  return query select * from noeta.transcript(task_id, after_seq, '{}');
end
$$;

comment on function noeta.transcript(text, bigint) is
'An agent''s conversation after a seq of its log, in the order in which the model was shown it. It leaves out what has
been rewound, and its errors have no `traceback` or `line`.

| `role` | `text` | `data` |
|---|---|---|
| `user` | the message | `origin`: `person`, `task`, `timer` or `system`; the `sender` and `inbox_seq` of its item; `attachments`, if it has any |
| `assistant` | the reply | `calls`, each `{"call_id", "name", "arguments"}`; `interrupted`, `model`, `usage`; `thinking`, if it has any |
| `tool` | the result | `call_id`, `name`, and `outcome`: `ok`, `failed`, `denied`, `interrupted` or `unknown`; `attachments`, if it has any; `arguments`, if a person edited the call |
| `notice` | for people; the model never sees it | `origin`, `reason` |
| `summary` | what the model is shown from here on, in place of older messages | `through`, the seq of the last of those |
| `turn_end` | why the turn failed | `outcome`: `answered`, `failed` or `interrupted`; `error`, `usage` |
| `task_end` | why the task failed | `outcome`, `result` or `error`, `usage` |
| `retry` | | nothing. The last turn, or the task, goes on again |
| `rewind` | | `before_seq`: drop the entries that you have from this seq on. It comes first, and only if `after_seq` lies in what was forgotten |
| `live` | all of the reply that is streaming now | `activity` |

A `live` row comes last and has no seq. To follow a conversation, call `watch`, and on each notification call this with
the last seq seen: append the rows that have a seq, and put the `live` row, or nothing, in the place of the last one.
Read every second or so as well: text that streams just as a watch begins may send no notification.';

create or replace function noeta.transcript(task_id text, after_seq bigint, options jsonb)
returns table (seq bigint, role text, text text, data jsonb, at timestamptz)
-- Stable, so that it reads one moment: a reply is either live or in the log, never both or neither.
language plpgsql stable as $$
declare
  task noeta._state;
  page record;
begin
  select t.* into task from noeta._state t where t.task_id = transcript.task_id;
  if not found then
    raise 'task %: no such task', left(task_id, 512) using errcode = 'NT001';
  end if;
  page := noeta._page_options(task_id, options);
  after_seq := least(coalesce(after_seq, 0), task.seq);

  return query
  select e.seq, 'rewind', null, jsonb_build_object('before_seq', f.first_seq), e.at
  from (
    select gap.* from noeta._forgotten gap
    where gap.task_id = task.task_id and gap.last_seq >= after_seq order by gap.last_seq limit 1
  ) f, noeta._event e
  where f.first_seq <= after_seq and e.task_id = task.task_id and e.seq = f.last_seq + 1
    and (e.seq >= page.before_seq) is not true;

  return query
  select
    listed.seq, listed.role, listed.text,
    case when jsonb_typeof(listed.data -> 'error') = 'object' then
      jsonb_set(listed.data - 'fault', '{error}', noeta._without_traceback(listed.data -> 'error') - 'line')
      else listed.data - 'fault'
    end,
    listed.at
  from (
    select e.seq, e.at, entry.*, rank() over (order by case when page.backwards then -e.seq else e.seq end) as place
    from noeta._remembered(
      task.task_id, after_seq, least(page.before_seq, task.seq + 1),
      '{MessageAdded,ModelReplied,ToolFinished,TurnEnded,core/notice,Compacted,TaskRetried,TaskEnded}',
      page.most, page.backwards
    ) e, noeta._entries_for(e) with ordinality entry
  ) listed
  where (listed.place > page.most) is not true
  order by listed.seq, listed.ordinality;

  if page.pending then
    return query select null::bigint, 'live', p.text, p.data, null::timestamptz from noeta._pending(task) p;
  elsif page.before_seq is null and (page.most is null or page.backwards) then
    return query
    select null::bigint, 'live', s.text, jsonb_build_object('activity', s.activity), null::timestamptz
    from noeta._streaming(task) s where s.text is not null;
  end if;
end
$$;

comment on function noeta.transcript(text, bigint, jsonb) is
'With `options`, it returns one page, or adds what is not in the conversation yet.

| Option | Meaning |
|---|---|
| `before_seq` | only the entries before this seq |
| `limit` | only the first so many entries |
| `last` | only the last so many, still in order. To scroll back, give the first seq that you have as `before_seq` |
| `pending` | `true`: the result always ends with exactly one `live` row, whose `data` is described below |

A page never splits the entries of one seq, and a `rewind` row does not count towards its size. With `limit` or
`before_seq`, there is no `live` row unless you ask for `pending`.

| Field | Meaning |
|---|---|
| `activity`, `thinking` | the activity that is streaming, or null, and its thinking so far. The row''s `text` is its text, or empty |
| `turn` | the name of the open turn, or else of the next that is queued, or null. Give it to `stop_turn` |
| `busy` | a turn is open, or a message that wakes the task is queued |
| `queued` | the first 100 messages that have yet to join, each with `inbox_seq`, `text`, `timing`, `origin` and any `attachments` |
| `requests` | the rows of `requests` for the task and its descendants |
| `retry_at` | when a turn goes on that waits after a failure, or for a rate limit; otherwise null |
| `stopped` | why the task needs a person, as in `tasks`, or null |';

-- sql/conversations/usage.sql
create or replace function noeta.usage(task_id text) returns jsonb
language plpgsql stable as $$
begin
  if not exists (select from noeta._state t where t.task_id = usage.task_id) then
    raise 'task %: no such task', left(task_id, 512) using errcode = 'NT001';
  end if;
  return (
    with recursive tree as (
      select t.task_id, coalesce(t.forked_seq, 0) as after_seq from noeta._task t where t.task_id = usage.task_id
      union all
      select unnest(array(select c.task_id from noeta._task c where c.parent_id = tree.task_id)), 0 from tree
    ),
    total as (
      select spent.key, sum(spent.value::numeric) as amount
      from tree,
        lateral (
          select e.data -> 'usage' as usage from noeta._event e
          where e.task_id = tree.task_id and e.seq > tree.after_seq and noeta._is_model_call(e.type)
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
`output_tokens`, `cache_read_tokens` and `cache_write_tokens`. What was rewound still counts, and what a fork copied
does not.';

-- sql/conversations/stream.sql
create or replace function noeta.stream(chunks jsonb) returns setof boolean
language plpgsql as $$
declare
  chunk jsonb;
  piece noeta._chunk;
  task noeta._state;
  now timestamptz := noeta._now();
begin
  perform noeta._require_no_scope('stream');
  chunks := noeta._printable(null, noeta._batch('chunks', chunks));
  for i in 0 .. jsonb_array_length(chunks) - 1 loop
    piece.task_id := noeta._id(null, 'task_id', chunks -> i -> 'task_id');
    chunk := noeta._object(piece.task_id, 'a chunk', chunks -> i, '{task_id,epoch,activity,n,text,thinking,done}');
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
    piece.thinking := noeta._field(piece.task_id, chunk, 'thinking', 'boolean')::boolean;
    -- Only a deletion waits for this lock, so no delivery holds text up. A chunk that slips in as its claim ends is
    -- never read: see _is_live.
    select t.* into task from noeta._state t where t.task_id = piece.task_id for key share skip locked;
    if not noeta._is_live(task, piece.epoch, piece.activity) then
      return next false;
      continue;
    end if;
    insert into noeta._chunk select piece.* on conflict do nothing;
    if task.watched_until > now then
      perform noeta._tell('task', task.task_id, task.task_id);
    end if;
    return next true;
  end loop;
end
$$;

comment on function noeta.stream is
'Adds to the live text of activities in flight, which `transcript` shows and the log never has. `chunks` is a JSON array
of `{"task_id", "epoch", "activity", "n", "text"}`, where `n` counts an activity''s chunks from 1, so that sending one
twice is harmless. Returns a row for each, in order: false if that claim or activity is over. Watchers are notified.
A chunk with `"thinking": true` is counted with the others, and shows only as the `thinking` of a `pending` transcript.

The text vanishes with the append that finishes its activity, or with the claim. `{"task_id", "epoch", "activity",
"done": true}` then frees its storage, which `sweep` otherwise does.';

-- sql/conversations/stop_turn.sql
create or replace function noeta.stop_turn(task_id text, turn bigint default null, on_behalf_of text default null) returns bigint
language plpgsql as $$
declare
  seq bigint := noeta._send(
    task_id, jsonb_build_object('type', 'Cancel', 'turn_only', true, 'turn', turn, 'on_behalf_of', on_behalf_of),
    null, true, true
  );
begin
  if seq is null and not exists (select from noeta._state t where t.task_id = stop_turn.task_id) then
    raise 'task %: no such task', left(task_id, 512) using errcode = 'NT001';
  end if;
  return seq;
end
$$;

comment on function noeta.stop_turn is
'Stops one turn of a conversation, and returns the inbox seq of the `Cancel`. A turn''s name is the inbox seq of any
message in it: what `say` returned, or 0 for the task''s input.

If that turn or the task has ended, nothing is sent and the result is null, so a double click cannot stop the next turn.
If the message is still queued behind another turn, that turn goes on, and the named one ends as soon as it begins. A
`turn` that names no message raises `22023`. With no `turn`, this is `cancel` with `turn_only`. A workflow
ignores either. `on_behalf_of` is as for `answer`.';

-- sql/conversations/_entries_for.sql
-- What one event of an agent's log adds to its transcript. Any handler may log these types, as objects of any shape.
create or replace function noeta._entries_for(event noeta._event) returns table (role text, text text, data jsonb)
language plpgsql stable as $$
declare
  inbox_seq bigint;
begin
  case event.type
  when 'MessageAdded' then
    role := 'user';
    inbox_seq := noeta._joined_seq(event);
    if inbox_seq is null then
      text := event.data ->> 'text';
      data := jsonb_build_object('origin', coalesce(event.data ->> 'origin', 'system'))
        || noeta._if_any('attachments', event.data -> 'attachments');
    else
      select
        m.text, jsonb_build_object('origin', m.origin) || noeta._if_any('attachments', m.attachments)
        || case when inbox_seq > 0 then jsonb_build_object('inbox_seq', inbox_seq, 'sender', m.sender) else '{}' end
      into text, data from noeta._message(event.task_id, inbox_seq) m;
    end if;

  when 'ModelReplied' then
    role := 'assistant';
    select
      coalesce(string_agg(part ->> 'text', '') filter (where part ->> 'type' = 'text'), ''),
      jsonb_build_object(
        'calls', coalesce(jsonb_agg(part - '{type,provider}'::text[]) filter (where part ->> 'type' = 'call'), '[]'),
        'interrupted', event.data ? 'interrupted', 'model', event.data -> 'model', 'usage', event.data -> 'usage'
      ) || noeta._if_any(
        'thinking', to_jsonb(string_agg(part ->> 'text', '') filter (where part ->> 'type' = 'thinking'))
      )
    into text, data
    from jsonb_path_query(event.data, '$.parts[*]') part;

  when 'ToolFinished' then
    role := 'tool';
    text := event.data ->> 'content';
    data := event.data - '{content,attachments}'::text[] || noeta._if_any('attachments', event.data -> 'attachments');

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

  when 'TaskRetried' then
    role := 'retry';
    data := '{}';

  else
    -- Recovery ends an unattended or cancelled task with no worker there to close its calls.
    return query
    with reply as (
      select e.seq, e.data from noeta._remembered(event.task_id, 0, event.seq, '{ModelReplied}', 1, true) e
    )
    select
      'tool', 'The task ended before this call had a result.',
      jsonb_build_object('call_id', call -> 'call_id', 'name', call -> 'name', 'outcome', 'unknown')
    from reply, jsonb_path_query(reply.data, '$.parts[*] ? (@.type == "call")') call
    where not exists (
      select from noeta._event e
      where e.task_id = event.task_id and e.seq between reply.seq and event.seq and e.type = 'ToolFinished'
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
create or replace function noeta._is_live(task noeta._state, epoch bigint, activity text) returns boolean
language sql stable as $$
  select coalesce(
    task.epoch = _is_live.epoch and task.holder is not null and (
      task.in_flight @> jsonb_build_array(jsonb_build_object('id', _is_live.activity))
      or task.in_flight -> 0 ? 'count'
        and exists (select from noeta._activity a where a.task_id = task.task_id and a.id = _is_live.activity)
    ),
    false
  )
$$;

-- sql/conversations/_drop_dead_text.sql
-- Deletes live text whose activity is over, for up to this many activities.
create or replace function noeta._drop_dead_text(max_activities int) returns void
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
        select from noeta._state t where t.task_id = c.task_id and noeta._is_live(t, c.epoch, c.activity) offset 0
      )
    limit max_activities
    for update skip locked
  loop
    delete from noeta._chunk c where c.task_id = dead.task_id and c.epoch = dead.epoch and c.activity = dead.activity;
  end loop;
end
$$;

-- sql/conversations/_page_options.sql
-- Checks the options of a transcript.
create or replace function noeta._page_options(
  task_id text, options jsonb, out before_seq bigint, out most bigint, out backwards boolean, out pending boolean
)
language plpgsql immutable as $$
declare
  size text;
begin
  options := jsonb_strip_nulls(
    noeta._object(task_id, 'options', coalesce(nullif(options, 'null'), '{}'), '{before_seq,limit,last,pending}')
  );
  if options ?& '{limit,last}' then
    raise 'task %: a page takes either limit or last, not both', task_id using errcode = '22023';
  end if;

  backwards := options ? 'last';
  size := case when backwards then 'last' else 'limit' end;
  if options ? size then
    most := noeta._count(task_id, size, options -> size);
  end if;
  if options ? 'before_seq' then
    before_seq := noeta._count(task_id, 'before_seq', options -> 'before_seq');
  end if;
  pending := noeta._field(task_id, options, 'pending', 'boolean') is not distinct from 'true';
end
$$;

-- sql/conversations/_remembered.sql
-- Up to "most" events of these types between two seqs, leaving out what has been rewound: the first ones in order, or
-- the last ones from the end. It jumps over each forgotten part, so it costs no more than what it finds.
create or replace function noeta._remembered(
  task_id text, after_seq bigint, before_seq bigint, types text[], most bigint, backwards boolean
) returns setof noeta._event
language plpgsql stable as $$
declare
  gap noeta._forgotten;
  got bigint;
begin
  while after_seq + 1 < before_seq and most is distinct from 0 loop
    if backwards then
      -- The part that the next event lies in, if it does, and otherwise the nearest before it.
      select f.* into gap from noeta._forgotten f
      where f.task_id = _remembered.task_id and f.last_seq >= before_seq - 1 order by f.last_seq limit 1;
      if (gap.first_seq < before_seq) is not true then
        select f.* into gap from noeta._forgotten f
        where f.task_id = _remembered.task_id and f.last_seq < before_seq order by f.last_seq desc limit 1;
      end if;
      return query
      select e.* from noeta._event e
      where e.task_id = _remembered.task_id and e.seq > greatest(after_seq, gap.last_seq) and e.seq < before_seq
        and e.type = any(types) and jsonb_typeof(e.data) = 'object'
      order by e.seq desc limit most;
      before_seq := gap.first_seq;
    else
      select f.* into gap from noeta._forgotten f
      where f.task_id = _remembered.task_id and f.last_seq > after_seq order by f.last_seq limit 1;
      return query
      select e.* from noeta._event e
      where e.task_id = _remembered.task_id and e.seq > after_seq and e.seq < least(before_seq, gap.first_seq)
        and e.type = any(types) and jsonb_typeof(e.data) = 'object'
      order by e.seq limit most;
      after_seq := gap.last_seq;
    end if;
    get diagnostics got = row_count;
    most := most - got;
  end loop;
end
$$;

-- sql/conversations/_without_traceback.sql
-- JSON with no key "traceback" at any depth. A transcript is shown to end users, and a traceback is for developers.
create or replace function noeta._without_traceback(value jsonb) returns jsonb
language plpgsql immutable as $$
begin
  if (value @? 'lax $.**.traceback') is not true then
    return value;
  elsif jsonb_typeof(value) = 'array' then
    return (
      select jsonb_agg(noeta._without_traceback(a.element) order by a.n)
      from jsonb_array_elements(value) with ordinality a (element, n)
    );
  end if;
  return (
    select coalesce(jsonb_object_agg(f.key, noeta._without_traceback(f.field)), '{}')
    from jsonb_each(value - 'traceback') f (key, field)
  );
end
$$;

-- sql/conversations/_if_any.sql
-- An object with this one field, or an empty one if there is nothing in the value.
create or replace function noeta._if_any(key text, value jsonb) returns jsonb
language sql immutable as $$
  select case when value not in ('null', '""', '[]') then jsonb_set('{}', array[key], value) else '{}' end
$$;

-- sql/conversations/_is_message.sql
-- Whether a conversation reads an item as a message.
create or replace function noeta._is_message(item jsonb) returns boolean
language sql immutable as $$
  select case item ->> 'type'
    when 'Say' then not item ? 'resume'
    when 'TimerFired' then item ->> 'name' is not null
    else false
  end
$$;

-- sql/conversations/_joined_seq.sql
-- The inbox seq of the message that a MessageAdded adds, if it names one.
create or replace function noeta._joined_seq(event noeta._event) returns bigint
language sql immutable as $$
  select case when event.data ->> 'inbox_seq' ~ '^[0-9]{1,18}$' then (event.data ->> 'inbox_seq')::bigint end
$$;

-- sql/conversations/_message.sql
-- An item that is a message, as people read it. Seq 0 is the task's input.
create or replace function noeta._message(
  task_id text, inbox_seq bigint, out text text, out origin text, out attachments jsonb, out sender jsonb
)
language plpgsql stable as $$
begin
  if inbox_seq = 0 then
    select e.data ->> 'input', case when e.data ? 'parent_id' then 'task' else 'person' end into text, origin
    from noeta._event e where e.task_id = _message.task_id and e.seq = 1;
    return;
  end if;

  select coalesce(i.item ->> 'message', i.item ->> 'text'), i.item -> 'attachments', i.sender, case
    when i.item ->> 'type' = 'TimerFired' then 'timer'
    when i.sender ->> 'task_id' = i.task_id then 'system'
    when i.sender ? 'task_id' then 'task'
  end
  into text, attachments, sender, origin
  from noeta._inbox i where i.task_id = _message.task_id and i.seq = inbox_seq;
  origin := coalesce(origin, 'person');
end
$$;

-- sql/conversations/_queued.sql
-- The messages that have yet to join a conversation, in order.
create or replace function noeta._queued(task noeta._state) returns table (inbox_seq bigint, timing text, wake boolean)
language plpgsql stable as $$
declare
  event noeta._event;
  queued_from bigint;
  has_begun boolean := false;
  joined bigint[] := array[]::bigint[];
begin
  -- The last message to join says where the queue begins. Later ones may have overtaken that, once it was taken.
  for event in
    select e.* from noeta._event e
    where e.task_id = task.task_id and e.seq >= task.log_from
      and e.type in ('MessageAdded', 'InputTaken', 'TaskRewound', 'TaskRestarted')
    order by e.seq desc
  loop
    if event.type in ('TaskRewound', 'TaskRestarted') then
      queued_from := greatest(queued_from, (event.data -> 'through')::bigint + 1);
      exit;
    elsif event.type = 'InputTaken' then
      exit when (event.data -> 'through')::bigint < queued_from;
    elsif noeta._joined_seq(event) is null then
      has_begun := has_begun or event.epoch > 0;
    else
      has_begun := true;
      joined := array_append(joined, noeta._joined_seq(event));
      queued_from := coalesce(queued_from, noeta._amount(event.data -> 'queued_from')::bigint, joined[1] + 1);
    end if;
  end loop;

  -- The input comes before any message but those of a history, or never: a workflow's is no message.
  if queued_from is null and not has_begun and not noeta._is_blank((noeta._message(task.task_id, 0)).text)
    and not noeta._has_steps(task) then
    return query select 0::bigint, 'next_turn', true;
  end if;
  return query
  select i.seq, coalesce(i.item ->> 'when', 'next_turn'), i.wake from noeta._inbox i
  where i.task_id = task.task_id and i.seq >= coalesce(queued_from, 0) and i.seq <> all(joined)
    and noeta._is_message(i.item)
    and (i.item ? 'attachments' or not noeta._is_blank(coalesce(i.item ->> 'message', i.item ->> 'text')))
  order by i.seq;
end
$$;

-- sql/conversations/_open_turn.sql
-- The names of a conversation's open turn, which are the inbox seqs of its messages, in order. Null if none is open.
-- With "retried", it is the turn that a retry would open now: one that failed, was stopped, or was cut by a rewind.
create or replace function noeta._open_turn(task noeta._state, retried boolean default false) returns bigint[]
language plpgsql stable as $$
declare
  event noeta._event;
  names bigint[];
begin
  event.seq := task.seq + 1;
  loop
    select e.* into event from noeta._remembered(
      task.task_id, task.log_from, event.seq, '{MessageAdded,TurnEnded,TaskRewound,TaskRetried}', 1, backwards => true
    ) e;
    exit when not found;

    if event.type = 'MessageAdded' then
      names := array_remove(noeta._joined_seq(event) || names, null);
      retried := false;
    elsif event.type = 'TaskRetried' then
      retried := true;
    else
      exit when not retried or event.data ->> 'outcome' = 'answered';
    end if;
  end loop;
  return names;
end
$$;

-- sql/conversations/_turn_status.sql
-- Where the turn with this name stands: "current" if it is open or is the next to begin, "queued" if it is behind
-- another, and otherwise "over".
create or replace function noeta._turn_status(task noeta._state, turn bigint) returns text
language plpgsql stable as $$
declare
  names bigint[] := noeta._open_turn(task);
  queue record;
begin
  if turn = any(names) then
    return 'current';
  end if;

  select bool_or(q.inbox_seq = turn) as has_it, bool_or(q.inbox_seq < turn and q.wake) as has_earlier into queue
  from noeta._queued(task) q;
  if queue.has_it then
    return case when names is null and not queue.has_earlier then 'current' else 'queued' end;
  elsif turn = 0 and (noeta._message(task.task_id, 0)).text is not null or exists (
    select from noeta._inbox i where i.task_id = task.task_id and i.seq = turn and noeta._is_message(i.item)
  ) then
    return 'over';
  end if;
  raise 'task %: it has no turn %', task.task_id, turn
    using errcode = '22023', hint = 'A turn''s name is what noeta.say returned, or 0 for the task''s input.';
end
$$;

-- sql/conversations/_streaming.sql
-- The text and thinking of each of a task's activities that is streaming.
create or replace function noeta._streaming(task noeta._state) returns table (activity text, text text, thinking text)
language plpgsql stable as $$
begin
  return query
  select
    c.activity collate "default", string_agg(c.text, '' order by c.n) filter (where c.thinking is not true),
    string_agg(c.text, '' order by c.n) filter (where c.thinking)
  from noeta._chunk c
  where c.task_id = task.task_id and c.epoch = task.epoch
  group by c.activity
  having noeta._is_live(task, task.epoch, c.activity)
  order by c.activity;
end
$$;

-- sql/conversations/_pending.sql
-- The open requests of a task and its descendants, oldest first.
create or replace function noeta._requests_under(task noeta._state) returns jsonb
language plpgsql stable as $$
declare
  asking text[] := array[task.task_id];
begin
  -- Upwards from those that have asked, since a long conversation has many children that have ended.
  if task.has_children then
    asking := asking || array(
      with recursive line (task_id, ancestor) as (
        select t.task_id, t.parent_id from noeta._task t
        where t.root_id = task.root_id and t.has_requests and t.outcome is null and t.parent_id is not null
        union all
        select line.task_id, (select t.parent_id from noeta._task t where t.task_id = line.ancestor)
        from line where line.ancestor <> task.task_id
      )
      select line.task_id from line where line.ancestor = task.task_id
    );
  end if;
  return (
    select coalesce(jsonb_agg(to_jsonb(r) order by r.opened_at, r.task_id, r.request_id), '[]')
    from unnest(asking) id, lateral (select * from noeta.requests asked where asked.task_id = id offset 0) r
  );
end
$$;

-- All that a reader of a conversation needs and its log's entries do not have: the "live" row of a transcript.
create or replace function noeta._pending(task noeta._state, out text text, out data jsonb)
language plpgsql stable as $$
declare
  live record;
  names bigint[];
  queued jsonb;
  next_turn bigint;
  retry_at jsonb;
begin
  select s.* into live from noeta._streaming(task) s limit 1;

  if task.status <> 'ended' then
    names := noeta._open_turn(task);
    with waiting as materialized (select q.* from noeta._queued(task) q)
    select
      jsonb_agg(
        jsonb_build_object('inbox_seq', q.inbox_seq, 'text', m.text, 'timing', q.timing, 'origin', m.origin)
        || noeta._if_any('attachments', m.attachments) order by q.inbox_seq
      ),
      (select min(waiting.inbox_seq) from waiting where waiting.wake)
    into queued, next_turn
    from (select * from waiting order by waiting.inbox_seq limit 100) q, noeta._message(task.task_id, q.inbox_seq) m;

    select e.data -> case e.type when 'ModelDelayed' then 'until' else 'retry_at' end
    into retry_at from noeta._event e
    where e.task_id = task.task_id and e.type in (
      'ModelFailed', 'ModelDelayed', 'DepsFailed', 'ModelCalled', 'ModelReplied', 'ToolStarted', 'TurnEnded',
      'TaskRewound', 'TaskRetried', 'turn/began'
    )
    order by e.seq desc limit 1;
  end if;

  text := coalesce(live.text, '');
  data := jsonb_build_object(
    'activity', live.activity, 'thinking', coalesce(live.thinking, ''),
    'turn', case when names is null then coalesce(next_turn, (queued #> '{0,inbox_seq}')::bigint) else names[1] end,
    'busy', names is not null or next_turn is not null,
    'queued', coalesce(queued, '[]'), 'requests', noeta._requests_under(task),
    'retry_at', case when jsonb_typeof(retry_at) = 'string' then retry_at end, 'stopped', task.stopped
  );
end
$$;

-- sql/conversations/_read_entry.sql
-- Checks one entry of a history, which may be a row of a transcript. Returns it as {"role", "text"}, with a reply's
-- "calls" or a result's "call_id" and "outcome". Returns null for a role that a model is never shown.
create or replace function noeta._read_entry(task_id text, what text, entry jsonb) returns jsonb
language plpgsql immutable as $$
declare
  role text;
  text text;
begin
  entry := noeta._object(task_id, what, entry, '{role,text,content,calls,call_id,name,outcome,seq,data,at}');
  role := coalesce(entry ->> 'role', '');
  if role in ('notice', 'summary', 'turn_end', 'task_end', 'retry', 'rewind', 'live') then
    return null;
  elsif role = 'system' then
    raise 'task %: % has the role system: leave it out, and put its text in the agent''s instructions', task_id, what
      using errcode = '22023';
  elsif role not in ('user', 'assistant', 'tool') then
    raise 'task %: % must have the role user, assistant or tool, not "%"', task_id, what, left(role, 100)
      using errcode = '22023';
  end if;

  entry := coalesce(noeta._field(task_id, entry, 'data', 'object'), '{}') || jsonb_strip_nulls(entry - 'calls')
    || noeta._if_any('calls', entry -> 'calls');
  text := coalesce(
    noeta._field(task_id, entry, 'text', 'string'), noeta._field(task_id, entry, 'content', 'string'), '""'
  ) #>> '{}';

  -- Providers refuse a blank message, and a transcript's files belong to another task.
  if role = 'user' and noeta._is_blank(text) then
    if not entry ? 'attachments' then
      raise 'task %: % is a message with no text', task_id, what using errcode = '22023';
    end if;
    text := '[An attachment, which was not imported]';
  elsif role = 'tool' and entry ->> 'outcome' not in ('ok', 'failed', 'denied', 'interrupted', 'unknown') then
    raise 'task %: % must have the outcome ok, failed, denied, interrupted or unknown', task_id, what
      using errcode = '22023';
  end if;

  return jsonb_build_object('role', role, 'text', text) || case role
    when 'assistant' then jsonb_build_object('calls', coalesce(noeta._field(task_id, entry, 'calls', 'array'), '[]'))
    when 'tool' then jsonb_build_object(
      'call_id', noeta._id(task_id, 'the call_id of ' || what, entry -> 'call_id'),
      'outcome', coalesce(entry ->> 'outcome', 'ok')
    )
    else '{}'
  end;
end
$$;

-- sql/conversations/_import.sql
-- Logs the events of a history, which _read_history has made, for a task that has just been created.
create or replace function noeta._import(task_id text, events jsonb[]) returns void
language plpgsql as $$
declare
  task noeta._state := (noeta._load(array[task_id], patient => true))[1];
begin
  task.protocol := 2;
  perform noeta._save(array[noeta._log_events(task, to_jsonb(events))]);
end
$$;

-- sql/conversations/_read_history.sql
-- Checks the history that a conversation starts with, and returns the events that stand for it, each {"type", "data"}.
create or replace function noeta._read_history(task_id text, history jsonb) returns jsonb[]
language plpgsql stable as $$
declare
  turn_ended constant jsonb :=
    '{"type": "TurnEnded", "data": {"outcome": "answered", "error": null, "usage": {}, "imported": true}}'::jsonb;
  events jsonb[] := array[]::jsonb[];
  what text;
  entry jsonb;
  call jsonb;
  id text;
  parts jsonb;
  calls_made int := 0;
  -- The calls that have no result yet, by the ids that they came with.
  unanswered jsonb := '{}'::jsonb;
  answered boolean := false;
begin
  history := noeta._payload(task_id, 'the history', history);
  for i in 0 .. jsonb_array_length(history) - 1 loop
    what := format('entry %s of the history', i + 1);
    entry := noeta._read_entry(task_id, what, history -> i);
    continue when entry is null;
    exit when entry ->> 'role' <> 'tool' and unanswered <> '{}';

    if entry ->> 'role' = 'user' then
      if answered then
        events := array_append(events, turn_ended);
      end if;
      events := array_append(events, jsonb_build_object(
        'type', 'MessageAdded', 'data', jsonb_build_object('text', entry -> 'text', 'origin', 'person')
      ));

    elsif cardinality(events) = 0 then
      raise 'task %: a history must begin with a user''s message', task_id using errcode = '22023';

    elsif entry ->> 'role' = 'assistant' then
      parts := jsonb_path_query_array(entry - '{role,calls}'::text[] || '{"type": "text"}', '$ ? (@.text != "")');
      for call in select jsonb_array_elements(entry -> 'calls') loop
        call := noeta._object(task_id, 'a call in ' || what, call, '{call_id,name,arguments,cut_off}');
        id := noeta._id(task_id, 'each call_id in ' || what, call -> 'call_id');
        if unanswered ? id then
          raise 'task %: % has two calls with the id %', task_id, what, id using errcode = '22023';
        end if;
        calls_made := calls_made + 1;
        unanswered := unanswered || jsonb_build_object(id, jsonb_build_object(
          'call_id', 'call-' || calls_made, 'name', noeta._id(task_id, 'each call''s name in ' || what, call -> 'name')
        ));
        parts := parts || (
          unanswered -> id || jsonb_build_object('type', 'call', 'arguments', coalesce(call ->> 'arguments', '{}'))
        );
      end loop;
      events := array_append(events, jsonb_build_object(
        'type', 'ModelReplied', 'data', jsonb_build_object('parts', parts, 'usage', '{}'::jsonb)
      ));

    else
      id := entry ->> 'call_id';
      if not unanswered ? id then
        raise 'task %: % is a result for %, which is no open call of the reply before it', task_id, what, id
          using errcode = '22023';
      end if;
      events := array_append(events, jsonb_build_object(
        'type', 'ToolFinished',
        'data', unanswered -> id || jsonb_build_object('outcome', entry -> 'outcome', 'content', entry -> 'text')
      ));
      unanswered := unanswered - id;
    end if;
    answered := entry @> '{"role": "assistant"}' and entry -> 'calls' = '[]';
  end loop;

  if unanswered <> '{}' then
    raise 'task %: the call % in the history has no result directly after its reply',
      task_id, (select min(k) from jsonb_object_keys(unanswered) k) using errcode = '22023';
  end if;
  return case when cardinality(events) > 0 then array_append(events, turn_ended) end;
end
$$;

-- sql/files/tables.sql
-- The bytes of a file, and how many tasks have it. Sharing and freeing both update "holders", so at any isolation level
-- one of two that race sees the other. Lock these rows after the tasks', in order of id.
create table noeta._bytes (
  bytes_id uuid primary key,
  holders bigint not null,
  data bytea not null
);

-- The files that a task has. "id" is the SHA-256 of the bytes, and "seq" is where its log stood when it got them.
create table noeta._file (
  seq bigint not null,
  bytes_id uuid not null,
  size int not null,
  task_id text collate "C" not null,
  id text collate "C" not null,
  primary key (task_id, id)
);

-- sql/files/attach.sql
create or replace function noeta.attach(task_id text, data bytea, media_type text, name text default null) returns jsonb
language plpgsql as $$
declare
  reference jsonb;
  stored uuid;
  task noeta._state;
begin
  if coalesce(octet_length(data), 0) = 0 then
    raise 'task %: the file is empty', left(task_id, 512) using errcode = '22023';
  elsif octet_length(data) > 64 * 1024 * 1024 then
    raise 'task %: the file is % bytes, over the limit of 64 MiB', left(task_id, 512), octet_length(data)
      using errcode = '54000';
  end if;
  reference := noeta._check_reference(left(task_id, 512), jsonb_build_object(
    'id', encode(sha256(data), 'hex'), 'media_type', media_type, 'name', name, 'size', octet_length(data)
  ));

  -- The bytes are written before the task is locked, so that its holder does not wait for that.
  if exists (select from noeta._state t where t.task_id = attach.task_id and t.outcome is null)
    and not exists (select from noeta._file f where f.task_id = attach.task_id and f.id = reference ->> 'id') then
    stored := gen_random_uuid();
    insert into noeta._bytes (bytes_id, holders, data) values (stored, 1, data);
  end if;

  task := (noeta._load(array[task_id], patient => true))[1];
  if task.task_id is null then
    raise 'task %: no such task', left(task_id, 512) using errcode = 'NT001';
  elsif task.status = 'ended' then
    raise 'task %: it has ended (%)', task_id, task.outcome using errcode = 'NT002';
  end if;

  if exists (select from noeta._file f where f.task_id = task.task_id and f.id = reference ->> 'id') then
    delete from noeta._bytes b where b.bytes_id = stored;
    return reference;
  elsif stored is null then
    -- Since that first look, the task has been started or retried.
    return noeta.attach(task_id, data, media_type, name);
  end if;

  insert into noeta._file (task_id, id, bytes_id, size, seq)
  values (task.task_id, reference ->> 'id', stored, octet_length(data), task.seq);
  perform noeta._save(array[noeta._needs_protocol_2(task, 'an attachment')]);
  return reference;
end
$$;

comment on function noeta.attach is
'Stores a file with a live task, and returns a reference to it: `{"id", "media_type", "name", "size"}`. Give that to
`say`, or put it in an event. The `id` is the SHA-256 of the bytes, in hex, and a task stores the same bytes only once.

A file stays until the last task that has it is pruned or purged. An empty file raises `22023`, and one of over 64 MiB
raises `54000`. An unknown task raises `NT001`, and an ended one `NT002`.';

-- sql/files/attachment.sql
create or replace function noeta.attachment(task_id text, id text) returns bytea
language plpgsql stable as $$
declare
  data bytea;
begin
  if not exists (select from noeta._state t where t.task_id = attachment.task_id) then
    raise 'task %: no such task', left(task_id, 512) using errcode = 'NT001';
  end if;

  select b.data into data from noeta._bytes b
  where b.bytes_id = (
    select f.bytes_id from noeta._file f where f.task_id = attachment.task_id and f.id = attachment.id
  );
  if not found then
    raise 'task %: it has no attachment %', task_id, left(id, 100) using errcode = 'NT001';
  end if;
  return data;
end
$$;

comment on function noeta.attachment is
'The bytes of one of a task''s files, by the `id` in its reference. An unknown task or file raises `NT001`.';

-- sql/files/_check_references.sql
-- Checks a message's attachments, which may be one reference or an array. Returns an array, or null for none.
create or replace function noeta._check_references(task_id text, attachments jsonb) returns jsonb
language plpgsql immutable as $$
begin
  attachments := '[]'::jsonb || nullif(attachments, 'null');
  if jsonb_array_length(attachments) > 100 then
    raise 'task %: % attachments in one message, over the limit of 100', task_id, jsonb_array_length(attachments)
      using errcode = '54000';
  end if;
  return (
    select jsonb_agg(noeta._check_reference(task_id, a.reference) order by a.n)
    from jsonb_array_elements(attachments) with ordinality a (reference, n)
  );
end
$$;

-- sql/files/_check_reference.sql
-- Checks the shape of a reference to a file, and returns it with all its fields.
create or replace function noeta._check_reference(task_id text, reference jsonb) returns jsonb
language plpgsql immutable as $$
declare
  media_type text;
begin
  reference := noeta._object(task_id, 'an attachment', reference, '{id,media_type,name,size}');
  media_type := lower(noeta._trim(noeta._id(task_id, 'an attachment''s media_type', reference -> 'media_type')));
  if media_type !~ '^[!-.0-~]+/[!-~][ -~]*$' then
    raise 'task %: media_type must be like image/png, not "%"', task_id, media_type using errcode = '22023';
  end if;
  return jsonb_build_object(
    'id', noeta._id(task_id, 'an attachment''s id', reference -> 'id'),
    'media_type', media_type,
    'name', noeta._id(task_id, 'an attachment''s name', nullif(reference -> 'name', '""'), false),
    'size', reference -> 'size'
  );
end
$$;

-- sql/files/_accept_files.sql
-- Sees that a locked task has the files of a message, which a task that sends it shares. Returns the item to store.
create or replace function noeta._accept_files(task noeta._state, item jsonb, sender_id text) returns jsonb
language plpgsql as $$
declare
  reference jsonb;
  accepted jsonb := '[]'::jsonb;
  size int;
begin
  if sender_id <> task.task_id then
    perform noeta._share_files(
      sender_id, task.task_id, array(select a ->> 'id' from jsonb_array_elements(item -> 'attachments') a), task.seq
    );
  end if;

  for reference in select jsonb_array_elements(item -> 'attachments') loop
    select f.size into size from noeta._file f where f.task_id = task.task_id and f.id = reference ->> 'id';
    if not found then
      raise 'task %: it has no attachment %', task.task_id, left(reference ->> 'id', 100)
        using errcode = '22023', hint = 'Store the file with noeta.attach first.';
    end if;
    accepted := accepted || (reference || jsonb_build_object('size', size));
  end loop;
  return item || jsonb_build_object('attachments', accepted);
end
$$;

-- sql/files/_share_files.sql
-- Gives a locked task some of another's files, without copying their bytes. With no "seq", each keeps the one it had.
-- Returns how many it gained.
create or replace function noeta._share_files(from_id text, to_id text, ids text[], seq bigint) returns int
language plpgsql as $$
declare
  file noeta._file;
  shared int := 0;
begin
  for file in
    select f.* from noeta._file f
    where f.task_id = from_id and f.id = any(ids)
      and not exists (select from noeta._file own where own.task_id = to_id and own.id = f.id offset 0)
    order by f.bytes_id
  loop
    update noeta._bytes b set holders = b.holders + 1 where b.bytes_id = file.bytes_id;
    continue when not found;
    insert into noeta._file (task_id, id, bytes_id, size, seq)
    values (to_id, file.id, file.bytes_id, file.size, coalesce(_share_files.seq, file.seq));
    shared := shared + 1;
  end loop;
  return shared;
end
$$;

-- sql/files/_free_files.sql
-- Takes their files from tasks that are being deleted, and deletes the bytes that no other task has.
create or replace function noeta._free_files(task_ids text[]) returns void
language plpgsql as $$
declare
  freed record;
  remaining bigint;
begin
  for freed in
    with gone as (delete from noeta._file f where f.task_id = any(task_ids) returning f.bytes_id)
    select gone.bytes_id, count(*) as holders from gone group by gone.bytes_id order by gone.bytes_id
  loop
    update noeta._bytes b set holders = b.holders - freed.holders where b.bytes_id = freed.bytes_id
    returning b.holders into remaining;
    delete from noeta._bytes b where b.bytes_id = freed.bytes_id and remaining = 0;
  end loop;
end
$$;

-- sql/money/tables.sql
-- Running totals of what models have used, by UTC day. "scope" is root or tenant, and "key" is that one's id. A
-- total is the sum of its rows, of which there are as many as have been written at one time: see _add_spent.
create table noeta._spent (
  part uuid not null,
  day date not null,
  scope text collate "C" not null,
  key text collate "C" not null,
  tokens numeric not null,
  cost numeric not null,
  primary key (scope, key, day, part)
) with (fillfactor = 70);

-- sql/money/spent.sql
create or replace function noeta.spent(root_id text default null, tenant text default null, since timestamptz default null)
returns jsonb
language plpgsql stable as $$
declare
  root text;
begin
  if num_nonnulls(root_id, tenant) <> 1 then
    raise 'spent takes either a root_id or a tenant' using errcode = '22023';
  elsif root_id is not null then
    select t.root_id into root from noeta._state t where t.task_id = spent.root_id;
    if not found then
      raise 'task %: no such task', left(root_id, 512) using errcode = 'NT001';
    elsif root <> root_id then
      raise 'task %: it is a child, so ask about its root, %', root_id, root using errcode = '22023';
    end if;
  end if;

  return (
    select jsonb_build_object('tokens', coalesce(sum(s.tokens), 0), 'cost', trim_scale(coalesce(sum(s.cost), 0)))
    from noeta._spent s
    where s.scope = case when root is null then 'tenant' else 'root' end and s.key = coalesce(root, tenant)
      and s.day >= coalesce((noeta._readable(since) at time zone 'UTC')::date, '-infinity')
      and (select (tenant <> noeta._scope()) is not true)
  );
end
$$;

comment on function noeta.spent is
'What a tree of tasks or a tenant has spent on models: `{"tokens", "cost"}`. Give either `root_id` or `tenant`. `tokens`
is input and output together, and `cost` is in US dollars. `since` is rounded down to the start of its day in UTC.

It reads running totals, so it stays quick however many calls there have been. They leave out the calls that were made
before the upgrade from 0.1.0. A tree''s totals are deleted with its root. A tenant''s outlast its tasks, and only
`purge_many` of the whole tenant deletes them.';

-- sql/money/_is_model_call.sql
-- Whether events of this type say what a model call used.
create or replace function noeta._is_model_call(type text) returns boolean
language sql immutable as $$
  select type in ('ModelReplied', 'ModelFailed', 'UsageRecorded')
$$;

-- sql/money/_amount.sql
-- A count of tokens or a cost from an event, or null for anything that could not be one. Any handler may log these.
create or replace function noeta._amount(value jsonb) returns numeric
language sql immutable as $$
  select case when jsonb_typeof(value) = 'number' and value >= '0' and value < '1e15' then
    trim_scale(round(value::numeric, 15))
  end
$$;

-- sql/money/_add_spent.sql
-- Adds what a holder's checked events have used to the totals of its tree and its tenant.
-- It takes a row that nobody has locked, or makes one. So tasks that share a total never wait for each other.
create or replace function noeta._add_spent(task noeta._state, events jsonb) returns void
language plpgsql as $$
declare
  today date := (noeta._now() at time zone 'UTC')::date;
  used record;
  total record;
  place tid;
begin
  select
    coalesce(sum(noeta._amount(e #> '{data,usage,input_tokens}')::bigint), 0)
    + coalesce(sum(noeta._amount(e #> '{data,usage,output_tokens}')::bigint), 0) as tokens,
    coalesce(sum(noeta._amount(e #> '{data,cost}')), 0) as cost
  into used from jsonb_array_elements(events) e where noeta._is_model_call(e ->> 'type');

  for total in
    select v.* from (values ('root', task.root_id), ('tenant', task.tenant)) v (scope, key)
    where v.key is not null and used.tokens + used.cost > 0
  loop
    select s.ctid into place from noeta._spent s
    where s.scope = total.scope and s.key = total.key and s.day = today limit 1 for no key update skip locked;
    if found then
      update noeta._spent s set tokens = s.tokens + used.tokens, cost = s.cost + used.cost where s.ctid = place;
    else
      insert into noeta._spent (scope, key, day, part, tokens, cost)
      values (total.scope, total.key, today, gen_random_uuid(), used.tokens, used.cost);
    end if;
  end loop;
end
$$;

-- sql/tenants/current_tenant.sql
create or replace function noeta.current_tenant() returns text
language plpgsql stable parallel restricted as $$
begin
  return noeta._scope();
end
$$;

comment on function noeta.current_tenant is
'The tenant that the caller is confined to: the one that its role is bound to, or else the setting `noeta.tenant`. Every
view and function then sees that tenant''s tasks alone, and `start` gives them that tenant. Null means that it sees all.';

-- sql/tenants/bind_tenant.sql
create or replace function noeta.bind_tenant(role name, tenant text) returns void
language plpgsql as $$
declare
  bound regrole := noeta._grantee(role)::regrole;
begin
  perform noeta._require_no_scope('bind a role');
  delete from noeta._binding b where b.role = bound;
  if tenant is not null then
    insert into noeta._binding (role, tenant) values (bound, noeta._id(null, 'tenant', to_jsonb(tenant)));
  end if;
end
$$;

comment on function noeta.bind_tenant is
'Confines a role, and its members, to one tenant, as `noeta.tenant` does a transaction; but no setting of the role''s
own can widen this. A null `tenant` lifts it. The role still needs a level from `grant_access`. Only the owner can call
it.

The first binding makes the views security barriers, so that no function in a `where` clause sees a hidden row. Postgres
then cannot use an index to join to one: join `lateral`, or compare with `= any(array(...))`.';

-- sql/tenants/_bound_tenant.sql
-- The tenant that the caller's role is bound to. The role that logged in comes first, so that `set role` cannot widen
-- it. A role that has no binding of its own has that of any role whose rights it inherits, unless it is the owner.
create or replace function noeta._bound_tenant() returns text
language plpgsql stable parallel restricted as $$
declare
  roles oid[] := array[to_regrole(quote_ident(session_user)), to_regrole(quote_ident(noeta._sender() ->> 'role'))];
  tenants text[];
begin
  for i in 1 .. 2 loop
    select array[b.tenant] into tenants from noeta._binding b where b.role = roles[i];
    if found then
      return tenants[1];
    end if;
  end loop;

  with recursive above (member, role) as (
    select own, own from unnest(roles) own where not pg_has_role(own, current_user, 'usage')
    union
    select above.member, m.roleid from above, pg_auth_members m where m.member = above.role
  )
  select array_agg(distinct b.tenant) into tenants from above, noeta._binding b
  where b.role = above.role and pg_has_role(above.member, above.role, 'usage');

  if cardinality(tenants) > 1 then
    raise 'this role is a member of the roles of several tenants, so it must `set role` to one' using errcode = '42501';
  end if;
  return tenants[1];
end
$$;

-- sql/tenants/_require_no_scope.sql
-- Refuses a call that reaches the tasks of all tenants at once, if the caller is confined to one.
create or replace function noeta._require_no_scope(action text) returns void
language plpgsql stable as $$
begin
  if noeta._scope() is not null then
    raise 'a caller that is confined to a tenant cannot %', action
      using errcode = '42501', hint = 'Workers serve every tenant. Unset noeta.tenant, or use a role that is not bound.';
  end if;
end
$$;

-- sql/tenants/_tenant_of.sql
-- Gives a new task its tenant and context: its starter's, if a task starts it, and otherwise those that it asks for.
create or replace function noeta._tenant_of(task noeta._state, named text, spec jsonb, starter noeta._state) returns noeta._state
language plpgsql stable as $$
declare
  scope text;
begin
  if starter.task_id is not null then
    task.tenant := starter.tenant;
    task.context := starter.context;
  else
    scope := noeta._scope();
    task.tenant := scope;
    if spec ?| '{tenant,context}' then
      task.tenant := coalesce(noeta._id(named, 'tenant', spec -> 'tenant', false), scope);
      task.context := noeta._payload(named, 'the context', noeta._field(named, spec, 'context', 'object'));
      if task.tenant <> scope then
        raise 'task %: the caller is confined to tenant %', named, scope using errcode = '42501';
      elsif octet_length(task.context::text) > 8192 then
        raise 'task %: the context is over the limit of 8 KiB', named using errcode = '54000';
      end if;
    end if;
  end if;
  task.share := coalesce((hashtextextended(task.tenant, 0) & 9223372036854775807) | 1, 0);
  return task;
end
$$;

-- sql/tenants/_raise_barriers.sql
-- Without a barrier, Postgres may run a caller's own condition on rows that the view hides. With one, some queries are
-- slower, so there is none until a role is bound: any other can see all anyway, by changing a setting.
create or replace function noeta._raise_barriers() returns void
language plpgsql as $$
declare
  each_view regclass;
begin
  for each_view in
    select c.oid from pg_catalog.pg_class c
    where c.relnamespace = 'noeta'::regnamespace and c.relkind = 'v' and not starts_with(c.relname, '_')
      and not coalesce(c.reloptions, '{}') @> '{security_barrier=true}' and exists (select from noeta._binding)
    order by c.oid
  loop
    execute format('alter view %s set (security_barrier = true)', each_view);
  end loop;
end
$$;

create or replace function noeta._on_binding() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
  perform noeta._raise_barriers();
  return null;
end
$$;

-- sql/tenants/on_binding.sql
-- A trigger, since restoring an extension makes the views anew, and only copies the bindings in.
create trigger _raise_barriers after insert on noeta._binding
for each statement execute function noeta._on_binding();

-- sql/feeds/_secret_channel.sql
-- The name of a channel that carries tasks' ids. Only a role that may call the functions that give it can know it.
create or replace function noeta._secret_channel(feed text, id text) returns text
language plpgsql stable as $$
begin
  return (
    select 'noeta_' || feed || '_'
      || left(encode(sha256(convert_to(min(s.secret) || feed || ':' || id, 'UTF8')), 'hex'), 32)
    from noeta._secret s
  );
end
$$;

-- sql/feeds/worker_channel.sql
create or replace function noeta.worker_channel(worker text) returns text
language sql stable as $$
  select noeta._require_no_scope('listen as a worker');
  select noeta._secret_channel('worker', worker)
$$;

comment on function noeta.worker_channel is
'The channel that is notified, with the task''s id, when a task that this worker holds gets a delivery.';

-- sql/feeds/request_channel.sql
create or replace function noeta.request_channel() returns text
language sql stable as $$
  select noeta._secret_channel('requests', coalesce(noeta._scope(), ''))
$$;

comment on function noeta.request_channel is
'The channel that is notified, with the task''s id, when a request opens or closes, and when a task stops for a
person or is woken from that. Its name is a secret of this database, as are those that `worker_channel` and `watch`
return, so ask for it each time that you connect. Each tenant has one of its own.';

-- sql/feeds/watch.sql
create or replace function noeta.watch(task_id text, ttl interval default '5 min') returns text
language plpgsql as $$
declare
  task noeta._state;
  seconds float8 := date_part('epoch', ttl);
begin
  if (seconds > 0 and seconds <= date_part('epoch', interval '100 years')) is not true then
    raise 'task %: ttl must be longer than zero and at most 100 years, not %', task_id, ttl using errcode = '22023';
  end if;

  -- On the task's own row, so that an append either commits before this returns or sees the watch.
  task := (noeta._load(array[task_id], patient => true))[1];
  if task.task_id is null then
    raise 'task %: no such task', task_id using errcode = 'NT001';
  end if;
  task.watched_until := greatest(task.watched_until, noeta._now() + make_interval(secs => seconds));
  perform noeta._save(array[task]);

  -- A claim may have skipped the row while it was locked here.
  if task.status = 'ready' then
    perform noeta._announce(task);
  end if;
  return noeta._secret_channel('task', task_id);
end
$$;

comment on function noeta.watch is
'Asks for a notification, with the task''s id, whenever its log or live text grows during the next `ttl`, and returns
the channel. Commit, `LISTEN`, then read `noeta.events`; call it again before `ttl` runs out. A task that nobody
watches sends nothing.';

-- sql/feeds/_tell.sql
-- Sends a task's id to those who listen for "requests", a "worker" or a "task".
create or replace function noeta._tell(feed text, id text, task_id text) returns void
language plpgsql as $$
begin
  perform noeta._notify(noeta._secret_channel(feed, id), task_id);
  if feed = 'requests' then
    perform noeta._notify(noeta._secret_channel(feed, t.tenant), t.task_id) from noeta._task t
    where t.task_id = _tell.task_id and t.tenant is not null;
  end if;
  perform noeta._notify(
    case feed when 'requests' then 'noeta_requests' else noeta._channel(feed, id) end, _tell.task_id
  )
  from noeta._secret s where s.old_names_until > statement_timestamp()
    and not exists (select from noeta._task t where t.task_id = _tell.task_id and t.tenant is not null);
end
$$;

-- sql/feeds/_announce.sql
-- Tells the queue's workers about a task that nobody holds, if it is ready or has a due time.
create or replace function noeta._announce(task noeta._state) returns noeta._state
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

-- sql/finding/tables.sql
-- Lists the tasks that have a label, by their last activity. A facet is a hash of a label's key and value: see _facets.
create table noeta._label (
  facet bigint not null,
  active_at timestamptz not null,
  task_id text collate "C" not null,
  primary key (task_id, facet)
);

create index _label_active on noeta._label (facet, active_at);

-- sql/finding/find.sql
create or replace function noeta.find(
  filters jsonb default '{}', after text default null, max_tasks bigint default 100, order_by text default 'active_at'
) returns table (task_id text, cursor text)
language plpgsql stable as $$
declare
  conditions text;
  after_at timestamptz := 'infinity'::timestamptz;
  after_id text := '';
  -- The tasks that match are few, and another index has them.
  is_narrow boolean;
  facet bigint;
  source text := 'noeta._task t';
  ids text[];
  cursors text[];
begin
  filters := noeta._object(
    '(any)', 'the filters', noeta._printable('(any)', coalesce(filters, '{}')),
    '{tenant,kind,queue,status,outcome,stopped,labels,parent_id,tree,step,search,since,active_since,active_before}'
  );
  conditions := noeta._conditions(filters);
  if max_tasks < 0 then
    raise 'max_tasks must be 0 or more, not %', max_tasks using errcode = '22023';
  elsif coalesce(order_by, '') not in ('active_at', 'created_at') then
    raise 'order_by must be active_at or created_at' using errcode = '22023';
  end if;

  if after is not null then
    begin
      after := convert_from(decode(after, 'hex'), 'UTF8');
      after_at := noeta._time('(any)', 'the cursor', to_jsonb(split_part(after, '_', 1)));
      after_id := substr(after, strpos(after, '_') + 1);
    exception when data_exception then
      raise 'the cursor must be one that an earlier page gave' using errcode = '22023';
    end;
  end if;

  is_narrow := filters ?| '{parent_id,tree}' or filters @> '{"stopped": true}';
  if not is_narrow then
    facet := noeta._rarest_facet(filters);
  end if;
  if facet is not null then
    source := noeta._listed_under(facet);
  end if;

  if order_by = 'active_at' then
    -- The same bounds again, where the label's index can use them.
    if facet is not null then
      after_at := least(after_at, noeta._time('(any)', 'active_before', filters -> 'active_before'));
      conditions := conditions || format(' and l.active_at >= %L', coalesce(
        noeta._iso(noeta._time('(any)', 'active_since', filters -> 'active_since')), '-infinity'
      ));
    end if;
    return query select * from noeta._page(
      source, case when facet is null then 'coalesce(t.active_at, t.ended_at, t.created_at)' else 'l.active_at' end,
      conditions, after_at, after_id, max_tasks
    );
    return;
  end if;

  -- No index has tasks by age, but the log has their first events. Most filters are met by recent tasks. One pass over
  -- all tasks finds the rest, and is many times quicker than going on by that index.
  if not (is_narrow or filters @> '{"status": "ready"}') and max_tasks <= 5000 then
    select array_agg(p.task_id), array_agg(p.cursor) into ids, cursors from noeta._page(
      $q$(
        select e.task_id, e.at from noeta._event e
        where e.type = 'TaskCreated' and e.at <= $1 and (e.at < $1 or e.task_id > $2)
        order by e.at desc, e.task_id limit 5000
      ) e, lateral (select * from noeta._task t where t.task_id = e.task_id offset 0) t$q$,
      'e.at', conditions, after_at, after_id, max_tasks
    ) p;
    if cardinality(ids) = max_tasks then
      return query select unnest(ids), unnest(cursors);
      return;
    end if;
  end if;
  return query select * from noeta._page(source, 't.created_at', conditions, after_at, after_id, max_tasks);
end
$$;

comment on function noeta.find is
'Returns the ids of up to `max_tasks` tasks that match every filter, the most recently active first. For the next page,
pass the last row''s `cursor` as `after`. No task is skipped or repeated unless it is active meanwhile, which moves it to
the front. A null `max_tasks` means all. With `order_by => ''created_at''` the newest come first, and none ever moves.

| Filter | Tasks that |
|---|---|
| `tenant`, `kind`, `queue`, `status`, `outcome`, `parent_id` | have this value |
| `labels` | have all the labels in this object |
| `active_since`, `active_before` | were last active at or after this time, or before it |
| `since` | ended or, if alive, were started at or after this time |
| `stopped` | need a person (`true`), or do not |
| `tree` | are this task or its descendants |
| `step` | failed in this step |
| `search` | have this text in their id, kind or labels, in either case |

Times are ISO 8601, with an offset. A filter that is unknown or null raises `22023`.';

-- sql/finding/_conditions.sql
-- The one definition of the filters: a condition on "noeta._task t", which also keeps to the caller's tenant.
--
-- This is SQL as text, unlike the rest of the kernel, because the best index depends on which filters are given.
create or replace function noeta._conditions(filters jsonb) returns text
language plpgsql stable as $$
declare
  conditions text := coalesce('t.tenant = ' || quote_literal(noeta._scope()), 'true');
  filter record;
  value text;
begin
  for filter in
    select f.* from (values
      ('tenant', 'string', 't.tenant = %L'),
      ('kind', 'string', 't.kind = %L'),
      ('queue', 'string', 't.queue = %L'),
      ('status', 'string', 't.status = %L'),
      ('outcome', 'string', 't.outcome = %L'),
      ('stopped', 'boolean', '(t.stopped is not null) = %L'),
      ('labels', 'object', 't.labels @> %L'),
      ('parent_id', 'string', 't.parent_id = %L'),
      ('tree', 'string', 't.task_id = any(noeta._tree(%L))'),
      ('step', 'string', $c$t.status = 'ended' and %L = (
        select e.data #>> '{error,step}' from noeta._event e where e.task_id = t.task_id and e.seq = t.seq
      )$c$),
      ('search', 'string', $c$(t.task_id ilike %1$L or t.kind ilike %1$L or nullif(t.labels, '{}')::text ilike %1$L)$c$),
      ('since', 'time', 'coalesce(t.ended_at, t.created_at) >= %L'),
      ('active_since', 'time', 'coalesce(t.active_at, t.ended_at, t.created_at) >= %L'),
      ('active_before', 'time', 'coalesce(t.active_at, t.ended_at, t.created_at) < %L')
    ) f (name, type, condition)
    where filters ? f.name
  loop
    -- A null is refused: a caller whose variable was unset would otherwise reach more tasks than it meant to.
    value := noeta._field('(any)', filters, filter.name, replace(filter.type, 'time', 'string'), true) #>> '{}';
    if filter.type = 'time' then
      value := noeta._iso(noeta._time('(any)', filter.name, filters -> filter.name));
    elsif filter.name = 'search' then
      value := '%' || regexp_replace(value, $re$[\\%_]$re$, $re$\\\&$re$, 'g') || '%';
    elsif filter.name = 'tenant' and value = '' then
      raise 'task (any): tenant must be a non-empty string' using errcode = '22023';
    elsif filter.name = 'status' and value not in ('ready', 'running', 'waiting', 'ended') then
      raise 'task (any): status must be ready, running, waiting or ended' using errcode = '22023';
    elsif filter.name = 'outcome' and value not in ('completed', 'failed', 'cancelled') then
      raise 'task (any): outcome must be completed, failed or cancelled' using errcode = '22023';
    end if;
    conditions := conditions || ' and ' || format(filter.condition, value);
  end loop;
  return conditions;
end
$$;

-- sql/finding/_tree.sql
-- The ids of a task and its descendants. By parent, which has an index, and not by root_id, which has none.
create or replace function noeta._tree(top text) returns text[]
language plpgsql stable as $$
declare
  level text[] := array[top];
  tree text[];
begin
  while level is not null loop
    tree := tree || level;
    select array_agg(t.task_id) into level from noeta._task t where t.parent_id = any(level);
  end loop;
  return tree;
end
$$;

-- sql/finding/_rarest_facet.sql
-- The facet under which to look for tasks that match these filters, or null if no label among them has one.
create or replace function noeta._rarest_facet(filters jsonb) returns bigint
language plpgsql stable as $$
declare
  facets bigint[] := array(select noeta._facets(coalesce(noeta._scope(), filters ->> 'tenant'), filters -> 'labels'));
begin
  if cardinality(facets) <= 1 then
    return facets[1];
  end if;
  return (
    select f.facet from unnest(facets) f (facet)
    order by (select count(*) from (select from noeta._label l where l.facet = f.facet limit 1000) listed) limit 1
  );
end
$$;

-- sql/finding/_listed_under.sql
-- A source for _page: the tasks "t" that have a facet, with their rows "l" in its list.
create or replace function noeta._listed_under(facet bigint) returns text
language sql stable as $$
  select format(
    '(select * from noeta._label l where l.facet = %L) l,'
    ' lateral (select * from noeta._task t where t.task_id = l.task_id offset 0) t',
    facet
  )
$$;

-- sql/finding/_page.sql
-- Up to max_tasks tasks that meet a condition, latest "at" first, and by id among equals. They come after a position.
-- "source" is what to read: it must provide "t", and whatever "at" names.
create or replace function noeta._page(
  source text, at text, conditions text, after_at timestamptz, after_id text, max_tasks bigint
) returns table (task_id text, cursor text)
language plpgsql stable as $$
begin
  for task_id, cursor in execute format(
    $q$select p.task_id collate "default", encode(convert_to(noeta._iso(p.at) || '_' || p.task_id, 'UTF8'), 'hex')
    from (
      select t.task_id, %2$s as at from %1$s
      where %3$s and %2$s <= $1 and (%2$s < $1 or t.task_id > $2) order by 2 desc, 1 limit $3
    ) p$q$,
    source, at, conditions
  ) using after_at, after_id, max_tasks loop
    return next;
  end loop;
end
$$;

-- sql/finding/_facets.sql
-- A facet for each label that is no list or object, within this tenant or, for null, among all.
create or replace function noeta._facets(tenant text, labels jsonb) returns setof bigint
language sql stable as $$
  select jsonb_hash_extended(jsonb_build_array(tenant, l.key, l.value), 0) from jsonb_each(labels) l
  where jsonb_typeof(l.value) not in ('array', 'object')
$$;

-- sql/finding/_relabel.sql
-- Gives a locked task these labels, and lists it under them.
create or replace function noeta._relabel(task noeta._state, labels jsonb) returns noeta._state
language plpgsql as $$
begin
  if labels = task.labels then
    return task;
  end if;
  task.labels := noeta._labels(task.task_id, labels);
  delete from noeta._label l where l.task_id = task.task_id;
  insert into noeta._label (facet, active_at, task_id)
  select facet, coalesce(task.active_at, task.ended_at, task.created_at), task.task_id
  from (select noeta._facets(null, labels) union select noeta._facets(task.tenant, labels)) listed (facet);
  return task;
end
$$;

-- sql/finding/_relist.sql
create or replace function noeta._relist(task_id text, active_at timestamptz) returns void
language plpgsql as $$
begin
  update noeta._label l set active_at = _relist.active_at where l.task_id = _relist.task_id;
end
$$;

-- sql/finding/_touch.sql
-- Notes a locked task's activity: it has had a message, or has waited, stopped, restarted, ended or been retried. Steps
-- do not count, since each would then have to write to every index.
create or replace function noeta._touch(task noeta._state, now timestamptz) returns noeta._state
language plpgsql as $$
begin
  task.active_at := now;
  if task.labels <> '{}' then
    perform noeta._relist(task.task_id, now);
  end if;
  return task;
end
$$;

-- sql/finding/_circumstances.sql
-- What the views do not say of a task, and the console needs to explain it. Null if the caller has no such task.
-- Every reader may call this, so of other tenants it tells only whether they keep a worker or a key's place busy.
create or replace function noeta._circumstances(task_id text) returns jsonb
language plpgsql stable security definer
set search_path = pg_catalog, pg_temp set enable_seqscan = off set enable_bitmapscan = off set jit = off as $$
declare
  task noeta._state;
  facts jsonb;
  their_kinds text[];
begin
  select t.* into task from noeta._state t where t.task_id = _circumstances.task_id;
  if not found then
    return null;
  end if;

  facts := jsonb_build_object(
    'log_from', task.log_from, 'forked_seq', task.forked_seq, 'cancel_seq', task.cancel_seq, 'timeout', task.timeout,
    'key_limit', task.concurrency_limit, 'interrupted', task.interrupted,
    'in_flight', jsonb_path_query_array(task.in_flight, '$[*].name'),
    'misfit', exists (select from noeta._misfit m where m.task_id = task.task_id and m.epoch = task.epoch)
  );
  if task.status = 'ended' then
    return facts;
  end if;

  if task.lane <> 0 and task.holder is null and noeta._held_in(task.lane) >= task.concurrency_limit then
    facts := facts || jsonb_build_object('key_holders', array(
      select t.task_id from noeta._state t where t.lane = task.lane and t.lane <> 0 and t.holder is not null
      union all
      select t.task_id from noeta._state t where t.held_lane = task.lane
      limit 5
    ));
  end if;

  -- A worker with no room makes no claims, so its entry runs out. It shows by its leases instead, which end before
  -- most waits do.
  select array_agg(distinct kind) into their_kinds from noeta._worker w, unnest(w.kinds) kind
  where w.queue = task.queue and task.kind = any(w.kinds) and w.speaks >= task.protocol;
  return facts || jsonb_build_object('workers', case
    when exists (
      select from noeta._worker w
      where w.queue = task.queue and task.kind = any(w.kinds) and w.speaks >= task.protocol
        and w.until > clock_timestamp()
    ) then 'asking'
    when exists (
      select from unnest(coalesce(their_kinds, array[task.kind])) k (kind), lateral (
        select t.holder from noeta._task t
        where t.queue = task.queue and t.kind = k.kind and t.status <> 'ready'
          and coalesce(t.lease_until, t.ready_at) > (select noeta._now())
        order by coalesce(t.lease_until, t.ready_at) limit 1000
      ) soon
      where soon.holder is not null
    ) then case when their_kinds is null and task.protocol > 1 then 'too_old' else 'busy' end
    when exists (select from noeta._worker w where w.queue = task.queue and w.until > clock_timestamp())
      then 'other_kinds'
    else 'none'
  end);
end
$$;

-- sql/access/grant_access.sql
create or replace function noeta.grant_access(role name, access text) returns void
language plpgsql as $$
declare
  -- The views call _now and current_tenant, and the console _circumstances.
  functions text[] := '{_now, schema_version, watch, transcript, usage, matches_wake, queue_channel, worker_channel,
    request_channel, next_due, check, current_tenant, find, next_run, attachment, spent, _circumstances}'::text[];
begin
  if coalesce(access, '') not in ('reader', 'sender', 'approver', 'worker', 'eraser') then
    raise 'access must be reader, sender, approver, worker or eraser, not "%"', left(access, 100)
      using errcode = '22023';
  end if;
  if access <> 'reader' and access <> 'eraser' then
    functions := functions || '{start, start_many, say, signal, cancel, deliver, deliver_many, offer, label, schedule,
      unschedule, pause_schedule, run_schedule, throttle, pause_throttle, attach, stop_turn}'::text[];
  end if;
  functions := functions || ('_as_' || access) || case access
    when 'approver' then '{answer, resume, retry, retry_many, fork, fork_many, rewind}'
    when 'worker' then '{claim, take, append, append_many, renew, stream, sweep, tick, leave}'
    when 'eraser' then '{purge, purge_many, prune}'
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
| `reader` | read the views, transcripts, attachments and usage; `find`, `watch` and `check` |
| `sender` | that, and start, label, stop, cancel, attach files to and deliver to tasks; but send no `Answer` or `resume` by any route |
| `approver` | all that a sender may, and `answer`, `resume`, `retry`, `fork` and `rewind` |
| `worker` | all that a sender may, and claim, append, renew, stream, sweep and leave |
| `eraser` | all that a reader may, and `purge`, `purge_many` and `prune`, which cannot be undone |';

-- sql/access/_refuse_write.sql
-- settings.sql puts this on every view. Postgres would pass a write to a simple view on to its table, past every rule.
create or replace function noeta._refuse_write() returns trigger
language plpgsql as $$
begin
  raise 'noeta.% is a read-only view', tg_table_name using errcode = '55000',
    hint = 'Change a task with the functions of schema noeta, such as noeta.cancel. noeta.prune deletes ended tasks.';
end
$$;

-- sql/access/eraser.sql
-- A level, like those in levels.sql. No migration may drop it.
create or replace function noeta._as_eraser() returns void language sql as '';

-- sql/access/_renew_access.sql
-- Gives each role its levels again, so that they reach the functions and views that a migration has added or remade.
create or replace function noeta._renew_access() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  granted record;
begin
  perform noeta.grant_access(r.rolname, substr(p.proname, 5))
  from pg_proc p, aclexplode(p.proacl) acl, pg_roles r
  where p.pronamespace = 'noeta'::regnamespace and starts_with(p.proname, '_as_')
    and r.oid = acl.grantee and r.oid <> p.proowner;

  for granted in
    select g.function_name, r.rolname from noeta._granted g, pg_roles r
    where r.oid = g.grantee and has_schema_privilege(r.oid, 'noeta', 'usage')
  loop
    execute format('grant execute on function noeta.%I to %I', granted.function_name, granted.rolname);
  end loop;
  delete from noeta._granted;
  return null;
end
$$;

-- sql/invariants/check.sql
create or replace function noeta.check(root_id text default null) returns table (task_id text, invariant text, detail text)
-- Stable, so that it judges one moment, however busy the tasks are.
language plpgsql stable as $$
declare
  task noeta._state;
begin
  for task in select t.* from noeta._state t where $1 is null or t.root_id = $1 loop
    continue when noeta._is_purging(task.root_id);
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
| `numbering` | the log and the inbox run from 1, or the last restart, to the task''s counters, with no gap |
| `taken_once` | each item is in the log once, unchanged and in order, or else is still unread |
| `epoch_order` | no event comes from an older epoch than the one before it |
| `no_silent_repeat` | an attempt that was lost with an effect in flight stopped the task, what it left in doubt was settled before the task went on, and no workflow began an effect again without a retry or an operator''s word |
| `one_wake` | a wait that was met has one `TaskWoken`, and no other has any |
| `no_lost_wake` | no task sleeps on an item that should wake it, on children that have all ended, or on a deadline, timer or start that nothing will fire |
| `cancel_cascades` | a live child of an ended or cancelled task is cancelled |
| `end_reported` | a live task has had `ChildEnded` from each child that has ended |';

-- sql/invariants/_judged_from.sql
-- Where a task last began or went back. Its promises are checked from there, since they were given up for what is
-- before.
create or replace function noeta._judged_from(task noeta._state) returns bigint
language plpgsql stable as $$
begin
  return (
    select coalesce(max(e.seq), task.log_from) from noeta._event e
    where e.task_id = task.task_id and e.seq > task.log_from and e.type in ('TaskRetried', 'TaskForked', 'TaskRewound')
  );
end
$$;

-- sql/invariants/_log_faults.sql
-- What is wrong with the order of a task's log and inbox.
create or replace function noeta._log_faults(task noeta._state) returns table (invariant text, detail text)
language plpgsql stable as $$
declare
  since bigint := noeta._judged_from(task);
  taken_before bigint := noeta._taken_before(task.task_id, task.log_from);
begin
  return query
  select 'numbering', format('its %s has %s entries, the last %s, but counts %s', c.what, c.entries, c.last, c.counter)
  from (
    select 'log', task.log_from - 1 + count(*), coalesce(max(e.seq), 0), task.seq from noeta._event e
    where e.task_id = task.task_id and (e.seq >= task.log_from or task.log_from = 1)
    union all
    select 'inbox', taken_before + count(*), coalesce(max(i.seq), taken_before), task.inbox_seq from noeta._inbox i
    where i.task_id = task.task_id and (i.seq > taken_before or task.log_from = 1)
  ) c (what, entries, last, counter)
  where c.entries <> c.counter or c.last <> c.counter;

  return query
  with taken as (
    select items.item, taken_before + row_number() over (order by e.seq, items.n) as place
    from noeta._event e, jsonb_array_elements(e.data -> 'items') with ordinality items (item, n)
    where e.task_id = task.task_id and e.seq > task.log_from and e.type = 'InputTaken'
  )
  select 'taken_once', format('in the place of item %s, the log has another', taken.place) from taken
  where taken.item -> 'seq' <> to_jsonb(taken.place) or taken.item - '{seq,sender,wake}'::text[] is distinct from (
    select i.item from noeta._inbox i where i.task_id = task.task_id and i.seq = taken.place
  )
  union all
  select 'taken_once', format('%s items count as taken, and the log has %s', task.taken_seq, taken_before + count(*))
  from taken having taken_before + count(*) <> task.taken_seq;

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
  select 'no_silent_repeat', format('event %s lost %s, and the task went on with that in doubt', e.seq, lost ->> 'name')
  from noeta._event e, jsonb_array_elements(e.data -> 'in_flight') lost, lateral (
    select (w.data ->> 'inbox_seq')::bigint as inbox_seq from noeta._event w
    where w.task_id = task.task_id and w.seq > e.seq and w.type = 'TaskWoken' order by w.seq limit 1
  ) woken
  where e.task_id = task.task_id and e.seq > since and e.type = 'StepAttemptAbandoned'
    and lost @> '{"effect": true, "in_doubt_until": "resume"}' and not exists (
      select from noeta._inbox i
      where i.task_id = task.task_id and i.seq <= woken.inbox_seq
        and (noeta._is_full_cancel(i.item) or (i.at >= e.at and i.item #> '{resume,settles}' ? (lost ->> 'id')))
    )
  union all
  select 'no_silent_repeat', format('event %s begins the effect of event %s again', step.seq, step.earlier)
  from (
    select
      e.seq, e.type, lag(e.seq) over op as earlier,
      lag(e.data -> 'effect' = 'true' or (e.type = 'StepFinished' and not e.data ? 'retry_at')) over op as is_final
    from noeta._standing(task.task_id, task.log_from, task.seq + 1) e where e.type in ('StepStarted', 'StepFinished')
    window op as (partition by e.op order by e.seq)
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
create or replace function noeta._wake_faults(task noeta._state) returns table (invariant text, detail text)
language plpgsql stable as $$
declare
  event record;
  wait jsonb;
  wait_seq bigint;
  stopped_at timestamptz;
  children_at bigint;
  since bigint := noeta._judged_from(task);
  taken bigint := noeta._taken_before(task.task_id, since);
  met_at bigint;
begin
  invariant := 'one_wake';
  for event in
    select e.seq, e.type, e.data, e.at from noeta._event e
    where e.task_id = task.task_id and e.seq > since and e.type in ('Waiting', 'InputTaken', 'TaskWoken')
    order by e.seq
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
-- Why a task that waits, with no holder, should be awake or due. "wait" is null for one that has yet to start, or
-- that was woken and has been passed on.
create or replace function noeta._sleep_faults(task noeta._state, wait jsonb, stopped_at timestamptz) returns setof text
language plpgsql stable as $$
begin
  return query
  select format('it sleeps with item %s unread', min(i.seq)) from noeta._inbox i
  where i.task_id = task.task_id and i.seq > task.taken_seq and i.wake and case
    when wait is null then noeta._is_full_cancel(i.item)
    when noeta._awaits_resume(task) and stopped_at is not null then noeta._is_full_cancel(i.item)
    when i.item ? 'resume' and task.in_doubt is not null then false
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
    where e.task_id = task.task_id and e.seq = 1 and wait is null and task.epoch = 0
  ) due (at)
  having noeta._readable(min(due.at)) < coalesce(task.ready_at, 'infinity');
end
$$;

-- sql/invariants/_tree_faults.sql
-- What is wrong between a task and its parent.
create or replace function noeta._tree_faults(task noeta._state) returns table (invariant text, detail text)
language plpgsql stable as $$
declare
  parent noeta._state;
begin
  select t.* into parent from noeta._state t where t.task_id = task.parent_id;
  if not found then
    return;
  end if;

  if task.outcome is null and (parent.outcome is not null or parent.cancel_seq is not null) and not exists (
    select from noeta._inbox i
    where i.task_id = task.task_id and i.seq > (select noeta._taken_before(task.task_id, noeta._judged_from(task)))
      and i.item @> '{"type": "Cancel", "turn_only": false}'
  ) then
    return query select 'cancel_cascades', format('its parent %s is over, and it has had no Cancel', parent.task_id);
  elsif task.outcome is not null and parent.outcome is null
    and noeta._first_seq(parent.task_id, 'child:' || task.task_id) is null then
    return query select 'end_reported', format('it has ended, and its parent %s has not been told', parent.task_id);
  end if;
end
$$;

-- sql/retention/prune.sql
create or replace function noeta.prune(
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

-- sql/retention/_ended_tree.sql
-- The ids of a task with this parent and all its descendants, or null unless every one of them had ended by then.
create or replace function noeta._ended_tree(top text, parent text, cutoff timestamptz) returns text[]
language plpgsql as $$
declare
  level text[];
  tree text[];
  over boolean;
begin
  select array_agg(t.task_id), bool_and(t.ended_at <= cutoff is true) into level, over
  from noeta._task t where t.task_id = top and t.parent_id is not distinct from parent;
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

-- sql/retention/_idle_tree.sql
-- The ids of a conversation and its descendants, or null unless nothing has happened in it since the cutoff, and only a
-- message could make something happen.
create or replace function noeta._idle_tree(root text, cutoff timestamptz) returns text[]
language plpgsql as $$
declare
  tree text[] := array[root];
  branch text[];
  child text;
begin
  -- A task's activity leaves out items that did not wake it, and all that it did under 0.1.0.
  if not exists (
    select from noeta._task t
    where t.task_id = root and t.parent_id is null and t.status = 'waiting' and t.holder is null and t.stopped is null
      and t.ready_at is null and t.timer_at is null and coalesce(t.active_at, t.created_at) <= cutoff
      and (select e.at <= cutoff from noeta._event e where e.task_id = root and e.seq = t.seq)
      and (t.idle or noeta._logged_wait(root, t.wait_seq) ->> 'on' = 'message')
      and not exists (select from noeta._inbox i where i.task_id = root and i.seq = t.inbox_seq and i.at > cutoff)
      and not exists (select from noeta._request r where r.task_id = root and r.closed_seq is null)
  ) then
    return null;
  end if;

  for child in select t.task_id from noeta._task t where t.parent_id = root loop
    branch := noeta._ended_tree(child, root, cutoff);
    if branch is null then
      return null;
    end if;
    tree := tree || branch;
  end loop;
  return tree;
end
$$;

-- sql/retention/_trim_past.sql
-- Deletes what came before a task's restart at this seq: the log, the items that it had read, and the children whose
-- ends it had heard of. Returns how many tasks those were. Nothing reads these rows now, so the task is not locked.
create or replace function noeta._trim_past(task_id text, restart_seq bigint, cutoff timestamptz) returns int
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

-- sql/retention/purge.sql
create or replace function noeta.purge(task_id text, max_rows int default 10000) returns table (deleted bigint, done boolean)
language plpgsql as $$
declare
  task noeta._state;
begin
  perform noeta._check_purge(max_rows);
  task := (noeta._load(array[task_id], patient => true))[1];
  if task.task_id is null then
    raise 'task %: no such task', left(task_id, 512) using errcode = 'NT001';
  elsif task.parent_id is not null then
    raise 'task %: it is a child, and its parent''s log has its data too, so purge its root, %', task_id, task.root_id
      using errcode = '22023';
  end if;
  deleted := noeta._purge(array[task_id], max_rows);
  done := not noeta._is_purging(task_id);
  return next;
end
$$;

comment on function noeta.purge is
'Deletes a root task and its descendants for good, alive or not, with all that the kernel has of them. Call it,
committing each time, until `done`. `deleted` counts the tasks that went in this call. It needs `eraser` access, and the
isolation level read committed.

The first call ends every live task of the tree as `cancelled`, with no clean-up: holders lose their claims, and the
tree can no longer be retried. Each call then deletes up to `max_rows` events and inbox items, and the tasks that have
none left. A child''s id raises `22023`. Forks, detached tasks, and what the tree sent to other trees stay.';

-- sql/retention/purge_many.sql
create or replace function noeta.purge_many(filters jsonb, max_rows int default 10000) returns table (deleted bigint, done boolean)
language plpgsql as $$
declare
  conditions text;
  facet bigint;
  source text := 'noeta._task t';
  at text := 'coalesce(t.active_at, t.ended_at, t.created_at)';
  roots text[];
  is_whole_tenant boolean;
begin
  perform noeta._check_purge(max_rows);
  filters := noeta._object('(any)', 'the filters', noeta._printable('(any)', filters), '{tenant,labels}');
  conditions := noeta._conditions(filters) || ' and t.parent_id is null';
  if filters = '{}' or filters -> 'labels' = '{}' then
    raise 'a purge needs a tenant or at least one label, and no empty set of labels' using errcode = '22023';
  end if;
  facet := noeta._rarest_facet(filters);
  if facet is not null then
    source := noeta._listed_under(facet);
    at := 'l.active_at';
  end if;

  is_whole_tenant := not filters ? 'labels' and (filters ->> 'tenant' <> noeta._scope()) is not true;
  -- First, or they would start more.
  if is_whole_tenant then
    delete from noeta._timetable s where s.tenant = filters ->> 'tenant';
  end if;

  roots := array(select p.task_id from noeta._page(source, at, conditions, 'infinity', '', max_rows / 10 + 1) p);
  -- A task may lose its label while this waits for it, and its id may even pass to another.
  execute format(
    'select array(select t.task_id from noeta._task t where t.task_id = any($1) and %s'
    ' order by t.task_id for no key update)',
    conditions
  ) into roots using roots;

  deleted := noeta._purge(roots, max_rows);
  done := not exists (select from noeta._page(source, at, conditions, 'infinity', '', 1));
  -- Last, when no task is left to add to them.
  if done and is_whole_tenant then
    delete from noeta._spent s where s.scope = 'tenant' and s.key = filters ->> 'tenant';
  end if;
  return next;
end
$$;

comment on function noeta.purge_many is
'Purges the trees whose roots match `filters`, which has a `tenant`, `labels`, or both, as for `find`. An empty filter
raises `22023`. Call it, committing each time, until `done`. Each call takes up to a tenth as many trees as `max_rows`,
and the others run on until their turn comes. With a `tenant` alone, it also deletes that tenant''s schedules, and
its totals in `spent`.';

-- sql/retention/_check_purge.sql
create or replace function noeta._check_purge(max_rows int) returns void
language plpgsql stable as $$
begin
  if (max_rows >= 1) is not true then
    raise 'max_rows must be 1 or more, not %', max_rows using errcode = '22023';
  elsif current_setting('transaction_isolation') in ('repeatable read', 'serializable') then
    raise 'a purge needs the isolation level read committed' using errcode = '22023',
      hint = 'An older snapshot would miss what was written since, and leave it behind.';
  end if;
end
$$;

-- sql/retention/_purge.sql
-- One batch of the purge of some locked roots. Returns how many tasks it deleted.
--
-- Children go before their parents, and a root keeps its labels to the last. So what is left can always be found again,
-- and nothing else need remember that a purge was interrupted.
create or replace function noeta._purge(roots text[], max_rows int) returns bigint
language plpgsql as $$
declare
  fresh text[] := array(select t.task_id from noeta._task t where t.task_id = any(roots) and t.seq > 0);
  level text[] := roots;
  near text[];
  doomed text[] := array[]::text[];
  budget bigint := max_rows;
  deepest int := -1;
begin
  if fresh <> '{}' then
    perform noeta._halt_trees(fresh);
  end if;

  -- Some tasks of each level. After a halt, which has locked deeper ones, to wait would break the lock order.
  while level is not null loop
    if not noeta._lock_rows(level, patient => fresh = '{}') then
      return 0;
    end if;
    near := near || level;
    deepest := deepest + 1;
    select array_agg(c.task_id) into level
    from (select t.task_id from noeta._task t where t.parent_id = any(level) limit max_rows / 2 + 1) c;
  end loop;

  for tier in reverse deepest .. 0 loop
    level := array(
      select t.task_id from noeta._task t
      where t.task_id = any(near) and t.depth = tier and not (t.has_children and exists (
        select from noeta._task c where c.parent_id = t.task_id and c.task_id not in (select unnest(doomed)) offset 0
      ))
    );
    budget := budget - noeta._drain(level, budget);
    doomed := doomed || array(
      select id from unnest(level) id
      where budget > 0 or not (
        exists (select from noeta._event e where e.task_id = id offset 0)
        or exists (select from noeta._inbox i where i.task_id = id offset 0)
      )
    );
    exit when budget = 0;
  end loop;

  update noeta._timetable s set last_task_id = null from noeta._task t
  where t.task_id = any(array(select unnest(doomed) intersect select unnest(roots)))
    and s.tenant = coalesce(t.tenant, '') and s.name = t.labels ->> 'schedule' and s.last_task_id = t.task_id;
  perform noeta._delete(doomed);
  return cardinality(doomed);
end
$$;

-- sql/retention/_is_purging.sql
-- Whether a tree's purge has begun. _halt marks its root with a seq of 0, which no other task has.
create or replace function noeta._is_purging(root_id text) returns boolean
language plpgsql stable as $$
begin
  return exists (select from noeta._task t where t.task_id = _is_purging.root_id and t.seq = 0);
end
$$;

-- sql/retention/_halt_trees.sql
-- Halts locked roots and all their live descendants at once, so that none starts an effect while the rest is deleted.
-- It is _lock's walk, but also passes through tasks that have ended, whose children may still be cleaning up.
create or replace function noeta._halt_trees(roots text[]) returns void
language plpgsql as $$
declare
  level text[] := roots;
  descendants text[];
begin
  loop
    select array_agg(t.task_id) into level from noeta._task t
    where t.parent_id = any(level) and (t.outcome is null or t.has_children);
    exit when level is null;
    perform noeta._lock_rows(level, patient => true);
    descendants := descendants || level;
  end loop;
  perform noeta._halt(
    roots || array(select t.task_id from noeta._task t where t.task_id = any(descendants) and t.outcome is null)
  );
end
$$;

-- sql/retention/_halt.sql
-- Ends locked tasks that are to be deleted, with no clean-up and no event, and frees all that they hold. This goes past
-- the rules, since no log is left to agree with, and so that a tree of any size takes a few statements.
create or replace function noeta._halt(task_ids text[]) returns void
language plpgsql as $$
declare
  now timestamptz := noeta._now();
  task noeta._state;
  lanes bigint[] := array[]::bigint[];
begin
  -- The lock that deleting will need. Taken after the update, it would make renew and stream wait, and not skip.
  perform from noeta._task t where t.task_id = any(task_ids) for update;
  -- Before the other tables, as in _delete.
  delete from noeta._restarted r where r.task_id = any(task_ids);

  for task in
    select t.* from noeta._state t
    where t.task_id = any(task_ids) and t.outcome is null and (
      t.holder is not null or t.held_lane is not null or t.watched_until > now or t.has_requests
      or t.stopped is not null or t.unique_key is not null
    )
  loop
    if task.holder is not null then
      perform noeta._tell('worker', task.holder, task.task_id);
    end if;
    if task.watched_until > now then
      perform noeta._tell('task', task.task_id, task.task_id);
    end if;
    if task.has_requests or task.stopped is not null then
      perform noeta._tell('requests', '', task.task_id);
    end if;
    if task.unique_key is not null then
      perform noeta._free_key(task);
    end if;
    lanes := array_append(lanes, coalesce(task.held_lane, task.lane));
  end loop;

  update noeta._task t set
    seq = 0, epoch = t.epoch + 1, status = 'ended', outcome = coalesce(t.outcome, 'cancelled'),
    ended_at = coalesce(t.ended_at, now), active_at = coalesce(t.active_at, t.ended_at, t.created_at),
    holder = null, lease_until = null, kept = false, held_lane = null, in_flight = null, in_doubt = null,
    stopped = null, wait_seq = null, ready_at = null, timer_at = null, timeout_at = null
  where t.task_id = any(task_ids);

  delete from noeta._request r where r.task_id = any(task_ids);
  delete from noeta._timer m where m.task_id = any(task_ids);
  delete from noeta._activity a where a.task_id = any(task_ids);
  delete from noeta._snapshot s where s.task_id = any(task_ids);
  delete from noeta._misfit m where m.task_id = any(task_ids);
  perform noeta._announce_room(array(select distinct lane from unnest(lanes) lane where lane <> 0));
end
$$;

-- sql/retention/_drain.sql
-- Deletes up to max_rows of the events and items of locked, ended tasks, and returns how many.
create or replace function noeta._drain(task_ids text[], max_rows bigint) returns bigint
language plpgsql as $$
declare
  events bigint;
  items bigint;
begin
  -- First, as in _delete.
  delete from noeta._restarted r where r.task_id = any(task_ids);
  delete from noeta._event e where e.ctid = any(array(
    select old.ctid from noeta._event old where old.task_id = any(task_ids) limit max_rows
  ));
  get diagnostics events = row_count;
  delete from noeta._inbox i where i.ctid = any(array(
    select old.ctid from noeta._inbox old where old.task_id = any(task_ids) limit max_rows - events
  ));
  get diagnostics items = row_count;
  return events + items;
end
$$;

-- sql/retention/_delete.sql
-- Deletes locked, ended tasks. Those have no timers, requests or snapshot.
create or replace function noeta._delete(task_ids text[]) returns void
language plpgsql as $$
begin
  -- First, because a prune that trims a task's past holds these rows while it deletes the others.
  delete from noeta._restarted r where r.task_id = any(task_ids);
  delete from noeta._event e where e.task_id = any(task_ids);
  delete from noeta._inbox i where i.task_id = any(task_ids);
  delete from noeta._label l where l.task_id = any(task_ids);
  delete from noeta._published p where p.task_id = any(task_ids);
  delete from noeta._misfit m where m.task_id = any(task_ids);
  delete from noeta._forgotten f where f.task_id = any(task_ids);
  delete from noeta._spent s where s.scope = 'root' and s.key = any(task_ids);
  delete from noeta._task t where t.task_id = any(task_ids);
  perform noeta._free_files(task_ids);

  -- Last, because renew and stream write these beside the task's lock. The deletion of its row has waited for them.
  delete from noeta._renewal r where r.task_id = any(task_ids);
  -- Whoever has locked a chunk is deleting it, in an order of their own.
  delete from noeta._chunk c where c.ctid = any(array(
    select old.ctid from noeta._chunk old where old.task_id = any(task_ids) for update skip locked
  ));
end
$$;

-- sql/views.sql
-- Each view shows only the caller's tenant. A test fails for one that does not.

create or replace view noeta.tasks as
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
  (
    select nullif(e.data -> 'input', 'null') from noeta._event e where e.task_id = t.task_id and e.seq = t.log_from
  ) as input,
  t.group_id, t.depth::int as depth, t.cancel_seq is not null as cancelled, t.created_at, t.ended_at,
  t.priority::int as priority, t.concurrency_key, t.in_doubt,
  case when t.status = 'ended' then
    (select e.data -> 'unread' from noeta._event e where e.task_id = t.task_id and e.seq = t.seq)
  end as unread,
  coalesce((select p.data from noeta._published p where p.task_id = t.task_id), '{}') as published,
  t.tenant, t.context, t.unique_key, t.timeout_at, coalesce(t.active_at, t.ended_at, t.created_at) as active_at
from noeta._task t
where case when (select noeta.current_tenant()) is null then true else t.tenant = (select noeta.current_tenant()) end;

comment on view noeta.tasks is
'Every task. `status` is `ready`, `running`, `waiting` or `ended`, and `outcome` is `completed`, `failed` or
`cancelled`. `wait` is the wait that no `TaskWoken` has closed yet. `stopped` and `notice` say why a task needs a
person, and `in_doubt` lists the interrupted activities that `resume` has yet to settle. `ready_at` is when it became
ready or, while it waits, when it falls due. If it ended with messages or signals that it never read, `unread` has their
`count`, and the `seq`, `type` and `name` of the first 100 as `items`.
`input` is that of its last restart, if it has had one, and `published` is the progress that it shows. `active_at` is when it was
created or last had a message, waited, restarted or ended. A root task''s `root_id` is its own id.';

create or replace view noeta.events as
select e.task_id, e.seq, e.type, e.data, e.epoch, e.at
from noeta._event e
where case when (select noeta.current_tenant()) is null then true else
  (select t.tenant from noeta._task t where t.task_id = e.task_id) = (select noeta.current_tenant())
end;

comment on view noeta.events is
'Every task''s log, numbered from 1 with no gaps, unless what came before a restart has been pruned. The kernel writes
these types:

| `type` | `data` |
|---|---|
| `TaskCreated` | `kind`, `input`, `queue`, the options given, and a child''s `parent_id` or a detached task''s `started_by` |
| `InputTaken` | `items`; `through`, the inbox seq of the last; `at`, the time |
| `Waiting` | the wait |
| `TaskWoken` | `wait_seq`, the `Waiting` that it closes, and `inbox_seq`, where that was met |
| `StepAttemptAbandoned` | `baseline_seq`, `in_flight`, `action` (`redrive` or `park`), `reason` (`claim_lost`, `effect_in_flight` or `crash_loop`) |
| `core/notice` | `origin` (`system`), `reason`, `text` |
| `core/sent` | nothing. It marks an append that had `after_seq`, and children or deliveries, but no events |
| `core/timer` | `name`, `at`, `text` |
| `TaskEnded` | `outcome`, `result` or `error`, `usage`; `unread`, if any was; `handed_over`, with the task that a unique key passed `to` and the `seqs` of the items that went with it; `fault`. It is the last event, unless the task is retried |
| `TaskRestarted` | `input`, `unread`, `concurrency` (the key), `tenant`, `context`; `through`, the inbox seq of the last item taken |
| `TaskRetried` | `from_step`, `sender`, `on_behalf_of`. Every earlier full `Cancel` is void, with the items that were `handed_over`, the ends of these `children`, and the records of the operations in `again` and from `from_op` on |
| `TaskForked` | `from`, `before_seq`, `sender`, `on_behalf_of` |
| `TaskRewound` | `before_seq`, `sender`, `on_behalf_of`. Holders are no longer given the events from `before_seq` up to this one. Messages, answers and stops up to the inbox seq `through` are void. `children`, `timers` and `usage` are the task''s as they now stand |';

create or replace view noeta.inbox as
select
  i.task_id, i.seq, i.item, i.dedupe_key, i.wake,
  i.seq <= (select t.taken_seq from noeta._task t where t.task_id = i.task_id) as taken,
  i.sender, i.at
from noeta._inbox i
where case when (select noeta.current_tenant()) is null then true else
  (select t.tenant from noeta._task t where t.task_id = i.task_id) = (select noeta.current_tenant())
end;

comment on view noeta.inbox is
'Every task''s inbox, numbered as its log is. An item is `taken` once it is in the log. `sender` has the database
`role` that sent it and, if a task did, that `task_id`. It has `handed_to` if the item went on to another task with a
`unique_key`.';

create or replace view noeta.requests as
select r.task_id, t.root_id, r.request_id, r.kind, r.detail, r.until, r.opened_at
from noeta._request r
inner join noeta._task t on r.task_id = t.task_id
where r.closed_seq is null and coalesce(r.until, 'infinity') > noeta._now()
  and case when (select noeta.current_tenant()) is null then true else t.tenant = (select noeta.current_tenant()) end;

comment on view noeta.requests is
'The open requests: `kind` is `approval` or `question`. One stays open until it is answered, its `until` passes, a later
wait leaves it out, or its task stops, is cancelled or ends.';

create or replace view noeta.timers as
select m.task_id, m.name, m.fire_at, m.text
from noeta._timer m
where case when (select noeta.current_tenant()) is null then true else
  (select t.tenant from noeta._task t where t.task_id = m.task_id) = (select noeta.current_tenant())
end;

comment on view noeta.timers is 'The named timers that have not fired yet.';

create or replace view noeta.queues as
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
where case when (select noeta.current_tenant()) is null then true else t.tenant = (select noeta.current_tenant()) end
group by t.queue;

comment on view noeta.queues is
'Each queue''s tasks by state, how many workers hold one, since when the oldest has been ready, and when the next wait
falls due. `stopped` tasks are among the `waiting`. It reads every task''s row, so poll it by the minute.';

-- sql/schedules/schedules.sql
create or replace view noeta.schedules as
select
  s.name, nullif(s.tenant, '') as tenant, s.kind, s.cron, s.timezone, s.input, s.queue, s.options, s.paused,
  coalesce(s.owed[1], s.next_at) as next_run_at, s.last_at as last_run_at, s.last_task_id,
  (select coalesce(t.outcome, t.status) from noeta._task t where t.task_id = s.last_task_id) as last_status,
  s.error, s.changed_by
from noeta._timetable s
where case when (select noeta.current_tenant()) is null then true else s.tenant = (select noeta.current_tenant()) end;

comment on view noeta.schedules is
'Every schedule. `next_run_at` is the time that its next run is for, which is in the past while that waits for a
worker or its turn. `last_status` is the last run''s outcome or, until it has one, its status. `error` says why a run
could not be started, which is tried again each minute. `changed_by` is who last set, paused or resumed it.';

-- sql/money/model_calls.sql
-- An imported history has epoch 0, which no holder has. The view calls no private function, since its reader could not.
create or replace view noeta.model_calls as
select
  e.task_id, t.root_id, t.tenant, e.seq,
  case when jsonb_typeof(e.data -> 'model') = 'string' then e.data ->> 'model' end as model,
  coalesce(used.requests, 0)::bigint as requests,
  coalesce(used.input_tokens, 0)::bigint as input_tokens,
  coalesce(used.output_tokens, 0)::bigint as output_tokens,
  coalesce(used.cache_read_tokens, 0)::bigint as cache_read_tokens,
  coalesce(used.cache_write_tokens, 0)::bigint as cache_write_tokens,
  used.cost, e.at
from noeta._event e
inner join noeta._task t on e.task_id = t.task_id
cross join lateral (
  select
    max(field.amount) filter (where field.key = 'requests') as requests,
    max(field.amount) filter (where field.key = 'input_tokens') as input_tokens,
    max(field.amount) filter (where field.key = 'output_tokens') as output_tokens,
    max(field.amount) filter (where field.key = 'cache_read_tokens') as cache_read_tokens,
    max(field.amount) filter (where field.key = 'cache_write_tokens') as cache_write_tokens,
    max(field.amount) filter (where field.key = 'cost') as cost
  from (
    select given.key, trim_scale(round(given.value::numeric, 15)) as amount
    from jsonb_each(
      case when jsonb_typeof(e.data -> 'usage') = 'object' then e.data -> 'usage' else '{}' end
      || jsonb_build_object('cost', e.data -> 'cost')
    ) given
    where jsonb_typeof(given.value) = 'number' and given.value >= '0' and given.value < '1e15'
  ) field
) used
where e.type in ('ModelReplied', 'ModelFailed', 'UsageRecorded') and e.epoch > 0 and e.seq > coalesce(t.forked_seq, 0)
  and e.data ?| '{usage,cost}'
  and case when (select noeta.current_tenant()) is null then true else t.tenant = (select noeta.current_tenant()) end;

comment on view noeta.model_calls is
'Every model call: a row for each `ModelReplied`, `ModelFailed` and `UsageRecorded` event with `usage` or `cost`.
`cost` is in US dollars, and is null if the event has none. Calls that were rewound still count. Those that a fork
copied, and the replies in an imported history, do not.
The view reads the logs, so use `spent` for a total that you need often.';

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
  each_view regclass;
  revocation text;
  -- What the installer found before it began. The rights on those are the owner's own doing, and stay.
  existing oid[] := coalesce(nullif(current_setting('noeta.existing', true), ''), '{}');
begin
  for entry_point, is_pure in
    select p.oid, p.proname = 'matches_wake' or p.proname ~ '_channel$' from pg_catalog.pg_proc p
    where p.pronamespace = 'noeta'::regnamespace and not starts_with(p.proname, '_')
  loop
    execute format('alter function %s security definer set search_path = pg_catalog, pg_temp', entry_point);
    continue when is_pure;
    execute format(
      'alter function %s set plan_cache_mode = force_generic_plan'
      ' set enable_seqscan = off set enable_bitmapscan = off set jit = off',
      entry_point
    );
  end loop;

  -- The trigger for rows keeps Postgres from writing through a view. The other refuses a write that matches no row.
  for each_view in
    select c.oid from pg_catalog.pg_class c
    where c.relnamespace = 'noeta'::regnamespace and c.relkind = 'v'
      and not exists (select from pg_catalog.pg_trigger t where t.tgrelid = c.oid and t.tgname = '_refuse_row')
    order by c.oid
  loop
    execute format(
      'create trigger _refuse_row instead of insert or update or delete on %1$s'
      ' for each row execute function noeta._refuse_write();'
      'create trigger _refuse_statement before insert or update or delete on %1$s'
      ' for each statement execute function noeta._refuse_write()',
      each_view
    );
  end loop;

  perform noeta._raise_barriers();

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

-- step: index
create index _task_lanes on noeta._task (lane, queue) where status = 'ready' and concurrency_key is not null;

-- step: batches
with batch as materialized (
  select t.task_id, t.labels, coalesce(t.active_at, t.ended_at, t.created_at) as active_at from noeta._task t
  where t.task_id > $1 order by t.task_id limit 5000
),
listed as (
  insert into noeta._label (facet, active_at, task_id)
  select noeta._facets(null, batch.labels), batch.active_at, batch.task_id from batch where batch.labels <> '{}'
  on conflict do nothing
)
select max(batch.task_id) from batch;

-- step
-- Calls that began before the functions were replaced went on with the old rules. That index has waited for them.
alter table noeta._task drop column new_events;
drop index noeta._task_ready, noeta._task_due;
do $$
declare
  old regprocedure;
begin
  for old in
    select p.oid from pg_proc p
    where p.pronamespace = 'noeta'::regnamespace and (p.proargtypes::oid[] || p.prorettype)
      && array['noeta._task'::regtype, 'noeta._task[]'::regtype]::oid[]
  loop
    execute format('drop function %s', old);
  end loop;
end
$$;
drop function
  noeta._open_lanes(text, text[], int), noeta._promote(text, text[], int, int), noeta._open_wait, noeta._task_channel;
drop type noeta._taken;
