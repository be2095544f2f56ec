-- Creates a task, and returns its id. One that exists is left as it is. "starter" is the task that starts it, if one
-- does, and "parent" is the same unless it is detached.
create function noeta._create_task(spec jsonb, parent noeta._state, starter noeta._state) returns text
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
