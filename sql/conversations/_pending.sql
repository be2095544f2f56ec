-- The open requests of a task and its descendants, oldest first.
create function noeta._requests_under(task noeta._state) returns jsonb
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
create function noeta._pending(task noeta._state, out text text, out data jsonb)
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
