-- Creates a task, as a child if "parent" is not null, and returns its id. One that exists is left as it is.
create function noeta._create_task(spec jsonb, parent noeta._state) returns text
language plpgsql as $$
declare
  now timestamptz := noeta._now();
  task noeta._state;
  existing noeta._state;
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

  select t.* into existing from noeta._state t where t.task_id = id;
  if existing.kind <> task.kind then
    raise 'task %: it exists with kind %, not %', id, existing.kind, task.kind using errcode = '22023';
  elsif parent.task_id is not null and existing.parent_id is distinct from parent.task_id then
    raise 'task %: cannot create child %: another task has that id', parent.task_id, id using errcode = '22023';
  end if;
  return id;
end
$$;
