-- Applies the one key of a patch that says how the claim goes on: wait, park, end or release.
create function noeta._hand_back(task noeta._state, patch jsonb, now timestamptz) returns noeta._state
language plpgsql as $$
declare
  id text := task.task_id;
  wait jsonb := nullif(patch -> 'wait', 'null');
  park jsonb := nullif(patch -> 'park', 'null');
  ending jsonb := nullif(patch -> 'end', 'null');
  keep boolean := patch ? 'keep' and noeta._field(id, patch, 'keep', 'boolean') is not distinct from 'true';
  release boolean := patch ? 'release' and noeta._field(id, patch, 'release', 'boolean') is not distinct from 'true';
  reason text;
  notice text;
  cleanup boolean;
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
      task := noeta._drop_claim(noeta._land(noeta._touch(task, now)));
    elsif task.woken then
      perform noeta._tell('worker', task.holder, id);
    end if;
    -- A kept task with an activity in flight is still in the attempt that may be crashing.
    if task.in_flight is null then
      task.seals := 0;
    end if;

  elsif park is not null then
    park := noeta._payload(id, 'park', noeta._object(id, 'park', park, '{reason,text,in_doubt,cleanup,code}'));
    task := noeta._doubt(task, (
      select jsonb_agg('{"in_doubt_until": "resume"}' || noeta._check_activity(id, a))
      from jsonb_array_elements(noeta._field(id, park, 'in_doubt', 'array')) a
    ));
    reason := noeta._id(id, 'a park''s reason', park -> 'reason');
    notice := coalesce(noeta._field(id, park, 'text', 'string') #>> '{}', reason);
    cleanup := noeta._field(id, park, 'cleanup', 'boolean') is not distinct from 'true';
    if reason = 'code_changed' and task.in_doubt is null then
      return noeta._pass_on(task, noeta._id(id, 'code', park -> 'code', false), notice, cleanup, now);
    end if;
    return noeta._park(task, reason, notice, cleanup, now);

  elsif release and (task.status = 'running' or task.in_flight is not null) then
    task.interrupted := noeta._has_effect(task.in_flight);
    task := case when task.interrupted then task else noeta._land(task) end;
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
