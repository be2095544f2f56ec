-- Hands back a task whose log does not fit its holder's code. It stops only if every live worker has tried it.
-- Otherwise it waits as it did, with its requests open, for one of those to adopt it. In case they go away first, it
-- falls due after a while, and the question is asked again.
create function noeta._pass_on(task noeta._state, code text, notice text, cleanup boolean, now timestamptz)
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
