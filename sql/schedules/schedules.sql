create view noeta.schedules as
select
  s.name, nullif(s.tenant, '') as tenant, s.kind, s.cron, s.timezone, s.input, s.queue, s.options, s.paused,
  coalesce(s.owed[1], s.next_at) as next_run_at, s.last_at as last_run_at, s.last_task_id,
  (select coalesce(t.outcome, t.status) from noeta._task t where t.task_id = s.last_task_id) as last_status,
  s.error, s.changed_by
from noeta._timetable s
where case when (select noeta.current_tenant()) is null then true else s.tenant = (select noeta.current_tenant()) end;

comment on view noeta.schedules is
'Every schedule. `next_run_at` is the time that its next run is for, which is in the past while that waits for a
worker or its turn. `last_status` is the last run''s outcome or, until it has one, its status. `error` says why a run
could not be started, which is tried again each minute. `changed_by` is who last set, paused or resumed it.';
