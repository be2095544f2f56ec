-- What _create_task needs for a schedule's run at this time.
create function noeta._run_spec(plan noeta._timetable, at timestamptz) returns jsonb
language sql stable as $$
  select (plan.options - '{overlap,catch_up,paused,start_at}'::text[]) || jsonb_build_object(
    'kind', plan.kind, 'input', plan.input, 'queue', plan.queue, 'tenant', nullif(plan.tenant, ''),
    'labels', coalesce(nullif(plan.options -> 'labels', 'null'), '{}') || jsonb_build_object('schedule', plan.name),
    'context',
    coalesce(nullif(plan.options -> 'context', 'null'), '{}') || jsonb_build_object('scheduled_for', noeta._iso(at))
  )
$$;
