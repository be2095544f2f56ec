alter table noeta._task add column protocol smallint not null default 1, add column in_doubt jsonb;

drop function
  noeta.claim(text, text, int, interval, text[]), noeta.next_due(text, text[]), noeta.resume(text, text, jsonb, text),
  noeta._admit(text, text[], int, text[]), noeta._open_lanes(text, text[], int),
  noeta._park(noeta._task, text, text, timestamptz), noeta._check_cleanup(noeta._task, boolean);

-- Above this line, write by hand. Below it, `make migration` writes from sql/.

-- sql/core/_iso.sql
-- A time as the log holds it: in UTC, so that no record depends on the time zone of whoever wrote it.
create or replace function noeta._iso(at timestamptz) returns text
language sql stable as $$
  select (to_jsonb(at at time zone 'UTC') #>> '{}') || '+00:00'
$$;

-- sql/core/_save.sql
-- Writes locked tasks and their new events, in one statement each, and tells those who watch them.
create or replace function noeta._save(tasks noeta._task[]) returns void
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
    has_requests = excluded.has_requests, labels = excluded.labels, ended_at = excluded.ended_at,
    protocol = excluded.protocol, in_doubt = excluded.in_doubt;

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

-- sql/tasks/_end.sql
-- Logs TaskEnded and drops what the task was waiting for. After saving it, the caller must call _report_ends.
create or replace function noeta._end(task noeta._task, ending jsonb) returns noeta._task
language plpgsql as $$
declare
  unread jsonb := '{}'::jsonb;
begin
  ending := noeta._object(task.task_id, 'end', ending, '{outcome,result,error,usage,if_drained,unread}');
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

  -- What it never took, and what its holder says that it had no use for.
  if task.inbox_seq > task.taken_seq or ending ? 'unread' then
    select coalesce(jsonb_object_agg('unread', jsonb_build_object('count', found.count, 'items', found.items)), '{}')
    into unread
    from (
      select count(*), to_jsonb((array_agg(
        jsonb_strip_nulls(jsonb_build_object('seq', i.seq, 'type', i.item -> 'type', 'name', i.item -> 'name'))
        order by i.seq
      ))[:100]) as items
      from noeta._inbox i
      where i.task_id = task.task_id and i.item ->> 'type' in ('External', 'Say') and not i.item ? 'resume'
        and i.seq = any(array(
          select generate_series(task.taken_seq + 1, task.inbox_seq)
          union all
          select noeta._count(task.task_id, 'each seq in unread', given)
          from jsonb_array_elements(noeta._field(task.task_id, ending, 'unread', 'array')) given
        ))
    ) found
    where found.count > 0;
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
  task.in_flight := null;
  return task;
end
$$;

-- sql/inbox/cancel.sql
create or replace function noeta.cancel(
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
Once the task has read that cancel, a second one ends its clean-up, though not that of its descendants.
With `turn_only`, it only asks this one task to stop what it is doing now. `dedupe_key` is as for `deliver`.';

-- sql/inbox/resume.sql
create or replace function noeta.resume(
  task_id text, action text default 'retry', data jsonb default null, dedupe_key text default null,
  activity text default null
) returns bigint
language plpgsql as $$
begin
  return noeta._send(
    task_id,
    jsonb_build_object(
      'type', 'Say',
      'message', case action when 'result' then 'Go on with the result supplied.' else 'Try again.' end,
      'resume', jsonb_build_object('action', action, 'data', data, 'activity', activity)
    ),
    dedupe_key, true, false
  );
end
$$;

comment on function noeta.resume is
'Wakes a stopped task with an operator''s choice, and returns the inbox seq: `retry` runs the interrupted activity
again, and `result` takes `data` as its result. The item is a `Say` with `"resume": {"action", "data"}`. A task that is
not stopped raises `22023`, so two operators cannot both order a retry. `dedupe_key` is as for `deliver`.

`activity` is the name or id of the one to settle, among those in the task''s `in_doubt`. Without it, `retry` settles
them all, and `result` raises `22023` if there are several. The kernel adds the ids to the item''s `resume`, as
`settles`. The task stays stopped until the last is settled.';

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
| `Say` | `message`, `when`, `resume` | anyone |
| `External` | `name`, `data` | anyone |
| `Answer` | `request_id`, `decision`, `always`, `data`; the kernel adds `answers` for a question | a person |
| `Cancel` | `reason`, `turn_only`; the kernel adds `again` to one that ends a clean-up | a person, a parent |
| `ChildEnded` | `child_id`, `group`, `status`, `result` or `error`, `usage` | the kernel only |
| `TimerFired` | `name` (null for a deadline), `text`, `fire_at` | the kernel only |

- A repeated `dedupe_key` changes nothing and returns the first seq, even after the task has ended. Keys that begin
  with `answer:`, `child:` or `timer:` are the kernel''s.
- With `wake => false` the item stays unread until something else wakes the task. An `Answer` or `Cancel` always wakes.
- An unknown task raises `NT001` and an ended one `NT002`; with `missing_ok` the result is null instead.
- The task''s row stays locked until the transaction ends, so keep that short. To send many items in one
  transaction, use `deliver_many`: Postgres slows down with each update of the same row before a commit.';

-- sql/inbox/_check_item.sql
-- Checks an item from outside the kernel, and returns it with all its fields.
create or replace function noeta._check_item(task_id text, item jsonb) returns jsonb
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
      if coalesce(noeta._object(task_id, 'resume', item -> 'resume', '{action,data,activity}') ->> 'action', '')
        not in ('retry', 'result') then
        raise 'task %: action must be retry or result', task_id using errcode = '22023';
      elsif noeta._id(task_id, 'activity', item #> '{resume,activity}', false) is null then
        item := item #- '{resume,activity}';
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

-- sql/inbox/_receive.sql
-- Puts one item into a locked, live task's inbox, and wakes the task if the item should.
create or replace function noeta._receive(task noeta._task, delivery noeta._delivery) returns noeta._task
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
  elsif item ? 'resume' and (task.stopped is null or delivery.sender ? 'task_id') then
    raise 'task %: only a stopped task can be resumed, and only from outside any task', task.task_id
      using errcode = '22023';
  elsif item ? 'resume' and (task.in_doubt is not null or item -> 'resume' ? 'activity') then
    settled := noeta._settle_doubt(task, item -> 'resume');
    item := jsonb_set(item, '{resume,settles}', to_jsonb(settled));
    task.in_doubt := noeta._without(task.in_doubt, settled);
    perform noeta._notify(noeta.request_channel(), task.task_id);
  elsif task.cancel_seq <= task.taken_seq and noeta._is_full_cancel(item) and not delivery.sender ? 'task_id' then
    -- Before the task has read the first, a second is only a repeat of it.
    item := item || '{"again": true}';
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

-- sql/claims/claim.sql
create or replace function noeta.claim(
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

-- sql/claims/next_due.sql
create or replace function noeta.next_due(queue text default 'default', kinds text[] default null, options jsonb default '{}')
returns interval
language plpgsql as $$
declare
  speaks smallint := noeta._protocol('(none)', noeta._object('(none)', 'options', coalesce(options, '{}'), '{protocol}'));
begin
  return least(
    (
      select t.ready_at from noeta._task t
      where t.queue = next_due.queue and t.status = 'ready' and t.lane = 0 and (kinds is null or t.kind = any(kinds))
        and t.protocol <= speaks
      order by t.priority desc, t.ready_at limit 1
    ),
    (select noeta._now() from noeta._open_lanes(queue, kinds, speaks, 1)),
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
notification: try again shortly. `kinds` and `options` are as for `claim`.';

-- sql/claims/_take.sql
-- Fires due timers, and hands the holder the next part of the inbox: about 4 MiB, and at least one item. Logs
-- InputTaken for what is new in that, and TaskWoken once the item that met the wait is in the log.
create or replace function noeta._take(task noeta._task, now timestamptz) returns noeta._taken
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
  return (task, inputs)::noeta._taken;
end
$$;

-- sql/scheduling/_admit.sql
-- Locks and returns a queue's next "most" tasks, when some have a concurrency key: those that their limits let run.
-- Lanes get turns in the order of their tasks. A turn that one cannot use, because its task is locked, goes to a task
-- from further back.
create or replace function noeta._admit(queue text, kinds text[], speaks smallint, most int, passed text[])
returns noeta._task[]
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
        select * from noeta._open_lanes(queue, kinds, speaks, least(most, 1000) + 16)
      ) open, lateral (
        select t.priority, t.ready_at from noeta._task t
        where t.queue = _admit.queue and t.status = 'ready' and t.lane = open.lane
          and (kinds is null or t.kind = any(kinds)) and t.protocol <= speaks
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
        and (kinds is null or t.kind = any(kinds)) and t.protocol <= speaks and t.task_id <> all(passed)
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
create or replace function noeta._open_lanes(queue text, kinds text[], speaks smallint, most int)
returns table (lane bigint, room bigint)
language plpgsql as $$
declare
  pivot bigint := (random() * 9.2e18)::bigint;
  after bigint := pivot;
  wrapped boolean := false;
begin
  while most > 0 loop
    select t.lane, t.concurrency_limit into lane, room from noeta._task t
    where t.queue = _open_lanes.queue and t.status = 'ready' and t.lane > after
      and (kinds is null or t.kind = any(kinds)) and t.protocol <= speaks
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

-- sql/log/append.sql
create or replace function noeta.append(task_id text, epoch bigint, events jsonb default '[]', patch jsonb default '{}')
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
| `begin` | activities now in flight: `[{"id", "name", "effect", "cleanup", "in_doubt_until"}]`. A crash with an `effect` in flight parks the task |
| `finish` | ids of the activities that are over. Handing the task back finishes all |
| `children` | `[{"task_id", "kind", "input", "queue", "group", "unattended", "labels", "priority", "concurrency"}]`; `queue` defaults to the parent''s. No two may have one id |
| `deliver` | `[{"task_id", "item", "dedupe_key", "wake"}]`; a missing or ended receiver is passed over |
| `timers` | `[{"name", "at", "text"}]`; the same name replaces, and `"at": null` clears. They fire only while the task waits on `input` |
| `withdraw` | ids of open requests to close now, rather than with the next wait |
| `labels` | an object to merge into the task''s labels. Lists show the label `title` |
| `protocol` | keep the task, from now on, from workers that `claim` with a lower one. They would misread its log |
| `snapshot` | the fold of the log through these `events`, but not the kernel''s records of this append |
| `wait` | `{"on", "ids", "until", "detail", "only", "cleanup"}`, or `{"on": "any", "of": [...]}`: log `Waiting` and hand the task back |
| `keep` | `true`, beside `wait`: keep the claim while waiting. What is in flight stays so, and is sealed if the claim is lost |
| `park` | `{"reason", "text", "in_doubt", "cleanup"}`: stop the task for a person, as recovery does, with these activities in doubt. A cancelled task ends instead, unless it has `cleanup` to do |
| `end` | `{"outcome", "result", "error", "usage", "if_drained", "unread"}`: `outcome` is `completed`, `failed` or `cancelled`. Tells the parent and cancels live children. With `if_drained`, `NT005` while a waking item is unread. `unread` has the seqs of items that were taken and never used |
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

-- sql/log/_append.sql
-- Applies a JSON array of appends, all or none, and returns their tasks as they then stand, in order. The outcome is
-- that of making every append's own changes first, and then every delivery. An impatient caller gets 55P03 rather
-- than wait for a row.
create or replace function noeta._append(appends jsonb, patient boolean) returns noeta._task[]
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
      '{after_seq,begin,finish,children,deliver,timers,withdraw,labels,protocol,snapshot,wait,keep,park,end,release}'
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

-- sql/log/_apply.sql
-- Applies one append to a fenced task: everything but its deliveries, which come after the task is saved.
create or replace function noeta._apply(task noeta._task, events jsonb, patch jsonb) returns noeta._task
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
  if patch ? 'protocol' then
    task.protocol := greatest(task.protocol, noeta._protocol(id, patch));
  end if;
  if patch -> 'withdraw' not in ('null', '[]') then
    perform noeta._withdraw_requests(id, noeta._field(id, patch, 'withdraw', 'array'));
  end if;
  return noeta._hand_back(task, patch, noeta._now());
end
$$;

-- sql/log/_hand_back.sql
-- Applies the one key of a patch that says how the claim goes on: wait, park, end or release.
create or replace function noeta._hand_back(task noeta._task, patch jsonb, now timestamptz) returns noeta._task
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
    park := noeta._payload(id, 'park', noeta._object(id, 'park', park, '{reason,text,in_doubt,cleanup}'));
    task := noeta._doubt(task, (
      select jsonb_agg('{"in_doubt_until": "resume"}' || noeta._check_activity(id, a))
      from jsonb_array_elements(noeta._field(id, park, 'in_doubt', 'array')) a
    ));
    return noeta._park(
      task, noeta._id(id, 'a park''s reason', park -> 'reason'),
      coalesce(noeta._field(id, park, 'text', 'string'), park -> 'reason') #>> '{}',
      noeta._field(id, park, 'cleanup', 'boolean') is not distinct from 'true', now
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

-- sql/waits/_wait.sql
-- Makes the task wait, and tries the wait against its unread items.
create or replace function noeta._wait(task noeta._task, wait jsonb) returns noeta._task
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
create or replace function noeta._begin_wait(task noeta._task, wait jsonb) returns noeta._task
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
    task := noeta._await_children(task, wait);
  end if;
  return task;
end
$$;

-- sql/waits/_meets.sql
-- Whether one item meets the task's wait by itself. A child's end does not: see _await_children.
create or replace function noeta._meets(task noeta._task, wait jsonb, item jsonb, wake boolean, sender jsonb) returns boolean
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
    when task.stopped is not null and item ->> 'type' = 'Say' then wake and not sender ? 'task_id'
    when item ->> 'type' = 'ChildEnded' and not task.idle then false
    else noeta.matches_wake(wait, item)
  end;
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

-- sql/children/_spawn.sql
-- Creates a task's children. They share its root, and its queue unless they name another.
create or replace function noeta._spawn(task noeta._task, children jsonb) returns noeta._task
language plpgsql as $$
declare
  child jsonb;
  twice text;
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
      task.task_id, 'a child', children -> i, '{task_id,kind,input,queue,group,unattended,labels,priority,concurrency}'
    );
    perform noeta._create(child, task);
  end loop;
  task.has_children := true;
  return case when task.wait_seq is null then task else noeta._recount_groups(task) end;
end
$$;

-- sql/children/_report_ends.sql
-- For tasks that have just ended and been saved: tells their parents, and cancels their live children.
create or replace function noeta._report_ends(tasks noeta._task[]) returns void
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
        ) || (ending - '{outcome,unread}'::text[]),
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

-- sql/timers/_fire.sql
-- Delivers one TimerFired. A deadline has no name, and is set by its Waiting event.
create or replace function noeta._fire(task noeta._task, name text, text text, fire_at timestamptz, set_seq bigint)
returns noeta._task
language sql as $$
  select noeta._receive(task, (
    task.task_id,
    jsonb_build_object('type', 'TimerFired', 'name', name, 'text', text, 'fire_at', noeta._iso(fire_at)),
    format('timer:%s:%s', name, set_seq), true, false, noeta._sender(task.task_id)
  )::noeta._delivery)
$$;

-- sql/recovery/_track.sql
-- Keeps the list of activities in flight. An id in both "begun" and "finished" ends its earlier run if it has one in
-- flight, and starts again; otherwise it is over as soon as it began.
create or replace function noeta._track(task noeta._task, begun jsonb, finished jsonb) returns noeta._task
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
    activity := noeta._check_activity(id, begun -> i);
    if task.in_doubt @> jsonb_build_array(jsonb_build_object('id', activity -> 'id')) then
      raise 'task %: "%" may have happened already, so it cannot begin until a resume says so', id, activity ->> 'name'
        using errcode = '22023';
    end if;
    if task.cancel_seq is not null then
      perform noeta._check_cleanup(task, begun -> i);
    end if;
    checked := array_append(checked, activity);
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
create or replace function noeta._check_cleanup(task noeta._task, activity jsonb) returns void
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
create or replace function noeta._cleanup_ended(task noeta._task, at timestamptz) returns text
language sql stable as $$
  select case
    when bool_or(i.item ? 'again') then 'a second cancel ended its clean-up'
    when min(i.at) + interval '24 hours' < _cleanup_ended.at then 'its clean-up would outlast the limit of 24 hours'
  end
  from noeta._inbox i where i.task_id = task.task_id and i.seq between task.cancel_seq and task.interrupt_seq
$$;

-- sql/recovery/_seal.sql
-- Logs the end of an attempt whose holder never handed the task back, and parks the task if it must.
create or replace function noeta._seal(task noeta._task, now timestamptz) returns noeta._task
language plpgsql as $$
declare
  reason text := noeta._must_park(task);
  names text;
  doubtful jsonb;
begin
  select left(string_agg(a ->> 'name', ', '), 1000), jsonb_agg(a) filter (where a ? 'in_doubt_until')
  into names, doubtful
  from jsonb_array_elements(task.in_flight) a
  where a -> 'effect' = 'true' or reason = 'crash_loop';

  task := noeta._log(task, 'StepAttemptAbandoned', jsonb_build_object(
    'baseline_seq', case when task.in_flight is null then task.seq else task.baseline_seq end,
    'in_flight', coalesce(task.in_flight, '[]'),
    'action', case when reason is null then 'redrive' else 'park' end,
    'reason', coalesce(reason, 'claim_lost')
  ));
  task.interrupted := false;
  task.in_flight := null;
  task.seals := task.seals + 1;
  if reason is null then
    return task;
  end if;

  task := noeta._doubt(task, doubtful);
  return noeta._park(
    task, reason,
    case reason
      when 'effect_in_flight' then format('Interrupted during %s, which may or may not have taken effect.', names)
      else concat('Lost its worker three times without reaching a wait', ', the last during ' || names, '.')
    end,
    cleanup => noeta._awaits_resume(task), now => now
  );
end
$$;

-- sql/recovery/_park.sql
-- Stops a task until a person speaks to it. One that nobody attends ends instead. So does one that is cancelled, unless
-- it has clean-up to do, and may still do it.
create or replace function noeta._park(task noeta._task, reason text, notice text, cleanup boolean, now timestamptz)
returns noeta._task
language plpgsql as $$
declare
  error jsonb := jsonb_build_object('reason', reason, 'message', notice);
begin
  task := noeta._log(task, 'core/notice', jsonb_build_object('origin', 'system', 'reason', reason, 'text', notice));

  if task.cancel_seq is not null and (task.unattended or not cleanup or noeta._cleanup_ended(task, now) is not null) then
    error := error || case when cleanup then '{"undone": ["all that was left of its clean-up"]}' else '{}' end::jsonb;
    return noeta._end(task, jsonb_build_object('outcome', 'cancelled', 'error', error || '{"code": "cancelled"}'));
  elsif task.unattended then
    return noeta._end(task, jsonb_build_object('outcome', 'failed', 'error', error || '{"code": "needs_human"}'));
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

-- sql/recovery/_doubt.sql
-- Adds activities to those that a task has in doubt.
create or replace function noeta._doubt(task noeta._task, activities jsonb) returns noeta._task
language plpgsql immutable as $$
begin
  if activities <> '[]' then
    task.in_doubt := noeta._payload(task.task_id, 'the list of activities in doubt', coalesce(
      noeta._without(task.in_doubt, array(select a ->> 'id' from jsonb_array_elements(activities) a)), '[]'
    ) || activities);
  end if;
  return task;
end
$$;

-- sql/recovery/_settle_doubt.sql
-- The ids of the activities in doubt that a resume settles: the one that it names, by id or else by name. With no name,
-- a retry settles them all, and a result the only one.
create or replace function noeta._settle_doubt(task noeta._task, resume jsonb) returns text[]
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
create or replace function noeta._awaits_resume(task noeta._task) returns boolean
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

-- sql/access/_refuse_write.sql
-- settings.sql puts this on every view. Postgres would pass a write to a simple view on to its table, past every rule.
create or replace function noeta._refuse_write() returns trigger
language plpgsql as $$
begin
  raise 'noeta.% is a read-only view', tg_table_name using errcode = '55000',
    hint = 'Change a task with the functions of schema noeta, such as noeta.cancel. noeta.prune deletes ended tasks.';
end
$$;

-- sql/invariants/check.sql
create or replace function noeta.check(root_id text default null) returns table (task_id text, invariant text, detail text)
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
| `no_silent_repeat` | an attempt that was lost with an effect in flight stopped the task, what it left in doubt was settled before the task went on, and no workflow began an effect again without a retry or an operator''s word |
| `one_wake` | a wait that was met has one `TaskWoken`, and no other has any |
| `no_lost_wake` | no task sleeps on an item that should wake it, on children that have all ended, or on a deadline, timer or start that nothing will fire |
| `cancel_cascades` | a live child of an ended or cancelled task is cancelled |
| `end_reported` | a live task has had `ChildEnded` from each child that has ended |';

-- sql/invariants/_log_faults.sql
-- What is wrong with the order of a task's log and inbox.
create or replace function noeta._log_faults(task noeta._task) returns table (invariant text, detail text)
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
  select 'no_silent_repeat', format('event %s lost %s, and the task went on with that in doubt', e.seq, lost ->> 'name')
  from noeta._event e, jsonb_array_elements(e.data -> 'in_flight') lost, lateral (
    select (w.data ->> 'inbox_seq')::bigint as inbox_seq from noeta._event w
    where w.task_id = task.task_id and w.seq > e.seq and w.type = 'TaskWoken' order by w.seq limit 1
  ) woken
  where e.task_id = task.task_id and e.type = 'StepAttemptAbandoned'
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

-- sql/invariants/_sleep_faults.sql
-- Why a task that waits, with no holder, should be awake or due. "wait" is null for one that has yet to start.
create or replace function noeta._sleep_faults(task noeta._task, wait jsonb, stopped_at timestamptz) returns setof text
language plpgsql stable as $$
begin
  return query
  select format('it sleeps with item %s unread', min(i.seq)) from noeta._inbox i
  where i.task_id = task.task_id and i.seq > task.taken_seq and i.wake and case
    when wait is null then noeta._is_full_cancel(i.item)
    when noeta._awaits_resume(task) and stopped_at is not null then noeta._is_full_cancel(i.item)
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

-- sql/views.sql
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
  (select nullif(e.data -> 'input', 'null') from noeta._event e where e.task_id = t.task_id and e.seq = 1) as input,
  t.group_id, t.depth::int as depth, t.cancel_seq is not null as cancelled, t.created_at, t.ended_at,
  t.priority::int as priority, t.concurrency_key, t.in_doubt,
  case when t.status = 'ended' then
    (select e.data -> 'unread' from noeta._event e where e.task_id = t.task_id and e.seq = t.seq)
  end as unread
from noeta._task t;

comment on view noeta.tasks is
'Every task. `status` is `ready`, `running`, `waiting` or `ended`, and `outcome` is `completed`, `failed` or
`cancelled`. `wait` is the wait that no `TaskWoken` has closed yet. `stopped` and `notice` say why a task needs a
person, and `in_doubt` lists the interrupted activities that `resume` has yet to settle. `ready_at` is when it became
ready or, while it waits, when it falls due. If it ended with messages or signals that it never read, `unread` has their
`count`, and the `seq`, `type` and `name` of the first 100 as `items`.
A root task''s `root_id` is its own id.';

create or replace view noeta.events as
select e.task_id, e.seq, e.type, e.data, e.epoch, e.at
from noeta._event e;

comment on view noeta.events is
'Every task''s log, numbered from 1 with no gaps. The kernel writes these types:

| `type` | `data` |
|---|---|
| `TaskCreated` | `kind`, `input`, `queue`, the options given, and a child''s `parent_id` |
| `InputTaken` | `items`; `through`, the inbox seq of the last; `at`, the time |
| `Waiting` | the wait |
| `TaskWoken` | `wait_seq`, the `Waiting` that it closes, and `inbox_seq`, where that was met |
| `StepAttemptAbandoned` | `baseline_seq`, `in_flight`, `action` (`redrive` or `park`), `reason` (`claim_lost`, `effect_in_flight` or `crash_loop`) |
| `core/notice` | `origin` (`system`), `reason`, `text` |
| `core/sent` | nothing. It marks an append that had `after_seq`, and children or deliveries, but no events |
| `core/timer` | `name`, `at`, `text` |
| `TaskEnded` | `outcome`, `result` or `error`, `usage`; `unread`, if any was |';

create or replace view noeta.inbox as
select
  i.task_id, i.seq, i.item, i.dedupe_key, i.wake,
  i.seq <= (select t.taken_seq from noeta._task t where t.task_id = i.task_id) as taken,
  i.sender, i.at
from noeta._inbox i;

comment on view noeta.inbox is
'Every task''s inbox, numbered from 1 with no gaps. An item is `taken` once it is in the log. `sender` has the database
`role` that sent it and, if a task did, that `task_id`.';

create or replace view noeta.requests as
select r.task_id, t.root_id, r.request_id, r.kind, r.detail, r.until, r.opened_at
from noeta._request r
inner join noeta._task t on r.task_id = t.task_id
where r.closed_seq is null and coalesce(r.until, 'infinity') > noeta._now();

comment on view noeta.requests is
'The open requests: `kind` is `approval` or `question`. One stays open until it is answered, its `until` passes, a later
wait leaves it out, or its task stops, is cancelled or ends.';

create or replace view noeta.timers as
select t.task_id, t.name, t.fire_at, t.text
from noeta._timer t;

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
