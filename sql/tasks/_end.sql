-- Logs TaskEnded and drops what the task was waiting for. After saving it, the caller must call _report_ends.
create function noeta._end(task noeta._state, ending jsonb) returns noeta._state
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
