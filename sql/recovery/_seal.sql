-- Logs the end of an attempt whose holder never handed the task back, and parks the task if it must.
create function noeta._seal(task noeta._state, now timestamptz) returns noeta._state
language plpgsql as $$
declare
  reason text := noeta._must_park(task);
  lost jsonb := case
    when task.in_flight -> 0 ? 'count'
      then (select jsonb_agg(a.activity order by a.place) from noeta._activity a where a.task_id = task.task_id)
    else coalesce(task.in_flight, '[]')
  end;
  names text;
  doubtful jsonb;
begin
  select left(string_agg(a ->> 'name', ', '), 1000), jsonb_agg(a) filter (where a ? 'in_doubt_until')
  into names, doubtful
  from jsonb_array_elements(lost) a
  where a -> 'effect' = 'true' or reason = 'crash_loop';

  task := noeta._log(task, 'StepAttemptAbandoned', jsonb_build_object(
    'baseline_seq', case when task.in_flight is null then task.seq else task.baseline_seq end,
    'in_flight', lost,
    'action', case when reason is null then 'redrive' else 'park' end,
    'reason', coalesce(reason, 'claim_lost')
  ));
  task.interrupted := false;
  task := noeta._land(task);
  task.seals := task.seals + 1;
  if reason is null then
    return task;
  end if;

  task := noeta._doubt(task, doubtful);
  return noeta._park(
    task, reason,
    case reason
      when 'effect_in_flight' then format('Interrupted during %s, which may or may not have taken effect.', names)
      else concat('Lost its worker three times without getting further', ', the last during ' || names, '.')
    end,
    cleanup => noeta._awaits_resume(task), now => now
  );
end
$$;
