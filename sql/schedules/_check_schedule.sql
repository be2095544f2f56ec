-- Checks a schedule, by the rules that its runs will meet, and returns it with its tenant and next run.
create function noeta._check_schedule(plan noeta._timetable, now timestamptz) returns noeta._timetable
language plpgsql stable as $$
declare
  named constant text := '(run)';
  options jsonb := plan.options;
  spec jsonb;
  task noeta._state;
  hint text;
begin
  perform noeta._id(named, 'name', to_jsonb(plan.name)), noeta._id(named, 'kind', to_jsonb(plan.kind)),
    noeta._id(named, 'queue', to_jsonb(plan.queue)), noeta._printable(named, jsonb_build_array(plan.input, options));
  perform noeta._object(
    named, 'options', options,
    '{overlap,catch_up,paused,start_at,unattended,labels,priority,concurrency,timeout,unique_key,tenant,context}'
  );
  perform noeta._field(named, options, 'labels', 'object'), noeta._field(named, options, 'context', 'object'),
    noeta._field(named, options, 'unattended', 'boolean'), noeta._time(named, 'start_at', options -> 'start_at');
  if options ->> 'overlap' not in ('skip', 'allow') then
    raise 'overlap must be "skip" or "allow"' using errcode = '22023';
  elsif noeta._count(named, 'catch_up', coalesce(nullif(options -> 'catch_up', 'null'), '1')) > 1000 then
    raise 'catch_up must be from 0 to 1000' using errcode = '22023';
  end if;
  plan.paused := noeta._field(named, options, 'paused', 'boolean')::boolean is true;
  plan.tenant := noeta._schedule_owner(noeta._id(named, 'tenant', options -> 'tenant', false));
  plan.options := options - 'tenant';

  -- With the longest that a time can be.
  spec := noeta._run_spec(plan, '2000-01-01 00:00:00.000001Z');
  perform noeta._payload(named, 'the input', spec), noeta._labels(named, spec -> 'labels'),
    noeta._tenant_of(task, named, spec, task), noeta._schedule(task, named, spec);

  plan.timezone := noeta._zone(plan.timezone);
  plan.next_at := noeta._first_run(plan, now);
  if plan.next_at is null then
    raise 'cron: "%" never matches: see its day of month and month', plan.cron using errcode = '22023';
  end if;
  return plan;
exception when invalid_parameter_value or program_limit_exceeded then
  get stacked diagnostics hint = pg_exception_hint;
  raise 'schedule %: %', left(coalesce(plan.name, '(none)'), 100),
    concat_ws('. ', replace(sqlerrm, 'task (run): ', ''), nullif(hint, '')) using errcode = sqlstate;
end
$$;
