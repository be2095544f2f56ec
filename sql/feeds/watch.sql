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
