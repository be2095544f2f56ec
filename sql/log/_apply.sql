-- Applies one append to a fenced task: everything but its deliveries, which come after the task is saved.
create function noeta._apply(task noeta._state, events jsonb, patch jsonb) returns noeta._state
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
