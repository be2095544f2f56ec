create function noeta.watch(task_id text, ttl interval default '5 min') returns text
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
