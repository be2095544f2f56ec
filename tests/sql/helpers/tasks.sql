-- A worker in a few words. Each task has a queue of its own, named as it is, so that a test can claim just that one.
-- Rows come back as JSON objects.

create function task(id text) returns jsonb language sql as $$
  select to_jsonb(t) from noeta.tasks t where t.task_id = id
$$;

create function status(id text) returns text language sql as $$
  select t.status from noeta.tasks t where t.task_id = id
$$;

create function epoch(id text) returns bigint language sql as $$
  select t.epoch from noeta.tasks t where t.task_id = id
$$;

-- The types of a task's events, in order.
create function story(id text) returns text language sql as $$
  select string_agg(e.type, ' ' order by e.seq) from noeta.events e where e.task_id = id
$$;

create function latest(id text, type text) returns jsonb language sql as $$
  select e.data from noeta.events e where e.task_id = id and e.type = latest.type order by e.seq desc limit 1
$$;

create function items(id text) returns jsonb language sql as $$
  select coalesce(jsonb_agg(i.item order by i.seq), '[]') from noeta.inbox i where i.task_id = id
$$;

create function asked(id text) returns text language sql as $$
  select coalesce(string_agg(r.request_id, ' ' order by r.request_id), '') from noeta.requests r where r.task_id = id
$$;

-- One field of each object in an array.
create function each_of(objects jsonb, key text) returns text language sql as $$
  select coalesce(string_agg(o ->> key, ' ' order by n), '') from jsonb_array_elements(objects) with ordinality a (o, n)
$$;

create function ready(id text, options jsonb default '{}') returns text language sql as $$
  select noeta.start('k', null, id, id, options)
$$;

create function grab(id text) returns jsonb language sql as $$
  select to_jsonb(c) from noeta.claim('w', id) c
$$;

create function pull(id text, after_seq bigint default null) returns jsonb language sql as $$
  select to_jsonb(t) from noeta.take(id, epoch(id), after_seq) t
$$;

create function put(id text, patch jsonb, events jsonb default '[]') returns jsonb language sql as $$
  select to_jsonb(a) from noeta.append(id, epoch(id), events, patch) a
$$;

create function poll(id text, lease interval default '30 s') returns jsonb language sql as $$
  select to_jsonb(r) from noeta.renew(array[id], array[epoch(id)], lease) r
$$;

-- Hands a task back, with a deadline this far ahead if one is given, and returns its status.
create function wait(id text, wait jsonb, within interval default null, keep boolean default false) returns text
language sql as $$
  select put(id, jsonb_build_object(
    'wait', wait || jsonb_strip_nulls(jsonb_build_object('until', soon(within))), 'keep', keep
  )) ->> 'status'
$$;

create function running(id text, options jsonb default '{}') returns jsonb language sql as $$
  select grab(ready(id, options))
$$;

create function waiting(id text, wait jsonb, within interval default null, keep boolean default false) returns text
language sql as $$
  select running(id);
  select wait(id, wait, within, keep);
$$;

-- Creates a child, and claims it.
create function spawn(parent text, id text, in_group text default null) returns jsonb language sql as $$
  select put(parent, jsonb_build_object('children', jsonb_build_array(
    jsonb_build_object('task_id', id, 'kind', 'k', 'queue', id, 'group', in_group)
  )));
  select grab(id);
$$;

create function complete(id text) returns jsonb language sql as $$
  select put(id, '{"end": {"outcome": "completed"}}')
$$;

create function set_timer(id text, name text, within interval, text text default null) returns jsonb language sql as $$
  select put(id, jsonb_build_object('timers', jsonb_build_array(
    jsonb_build_object('name', name, 'at', soon(within), 'text', text)
  )))
$$;

create function begin_effect(id text) returns jsonb language sql as $$
  select put(id, '{"begin": [{"id": "1", "name": "pay", "effect": true}]}')
$$;

-- Lets every lease lapse, and claims the task again.
create function crash(id text) returns jsonb language sql as $$
  select skip_ahead('30 s');
  select grab(id);
$$;

-- Claims a task that may have gone back or restarted, which keeps it from workers of protocol 1.
create function regrab(id text) returns jsonb language sql as $$
  select to_jsonb(c) from noeta.claim('w', id, options => '{"protocol": 2}') c
$$;

create function give_up(id text, ending jsonb default '{}') returns jsonb language sql as $$
  select put(id, jsonb_build_object('end', '{"outcome": "failed"}' || ending))
$$;

-- Logs a workflow's record of an operation.
create function note(id text, type text, op int, name text, data jsonb default '{}') returns jsonb language sql as $$
  select put(id, '{}', jsonb_build_array(jsonb_build_object(
    'type', type, 'data', jsonb_build_object('op', op, 'on', 'step', 'name', name) || data
  )))
$$;

create function step(id text, op int, name text, outcome jsonb default '{"result": 1}') returns jsonb language sql as $$
  select note(id, 'StepStarted', op, name, '{"effect": true}');
  select note(id, 'StepFinished', op, name, outcome);
$$;

-- Creates and claims a child as a workflow does, with a record of it.
create function spawn_as(parent text, op int, id text) returns jsonb language sql as $$
  select note(parent, 'ChildSpawned', op, 'k', jsonb_build_object('on', 'spawn', 'child_id', id));
  select spawn(parent, id);
$$;
