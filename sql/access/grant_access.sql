create function noeta.grant_access(role name, access text) returns void
language plpgsql as $$
declare
  -- The views call _now and current_tenant, and the console _circumstances.
  functions text[] := '{_now, schema_version, watch, transcript, usage, matches_wake, queue_channel, worker_channel,
    request_channel, next_due, check, current_tenant, find, next_run, attachment, spent, _circumstances}'::text[];
begin
  if coalesce(access, '') not in ('reader', 'sender', 'approver', 'worker', 'eraser') then
    raise 'access must be reader, sender, approver, worker or eraser, not "%"', left(access, 100)
      using errcode = '22023';
  end if;
  if access <> 'reader' and access <> 'eraser' then
    functions := functions || '{start, start_many, say, signal, cancel, deliver, deliver_many, offer, label, schedule,
      unschedule, pause_schedule, run_schedule, throttle, pause_throttle, attach, stop_turn}'::text[];
  end if;
  functions := functions || ('_as_' || access) || case access
    when 'approver' then '{answer, resume, retry, retry_many, fork, fork_many, rewind}'
    when 'worker' then '{claim, take, append, append_many, renew, stream, sweep, tick, leave}'
    when 'eraser' then '{purge, purge_many, prune}'
  end::text[];

  -- The installer's lock. Postgres fails the second of two transactions that change one object's rights.
  perform pg_advisory_xact_lock(x'6e6f6574612d7067'::bigint);
  execute format(
    'grant usage on schema noeta to %1$s; grant select on %2$s to %1$s; grant execute on function %3$s to %1$s',
    noeta._grantee(role),
    (
      select string_agg(c.oid::regclass::text, ', ') from pg_class c
      where c.relnamespace = 'noeta'::regnamespace and c.relkind = 'v' and not starts_with(c.relname, '_')
    ),
    (
      select string_agg(p.oid::regprocedure::text, ', ') from pg_proc p
      where p.proname = any(functions::name[]) and p.pronamespace = 'noeta'::regnamespace
    )
  );
end
$$;

comment on function noeta.grant_access is
'Lets a role, and its members, use the kernel. Grants add up, and outlast upgrades. Only the owner can call it, and only
the owner can touch a table.

| `access` | May |
|---|---|
| `reader` | read the views, transcripts, attachments and usage; `find`, `watch` and `check` |
| `sender` | that, and start, label, stop, cancel, attach files to and deliver to tasks; but send no `Answer` or `resume` by any route |
| `approver` | all that a sender may, and `answer`, `resume`, `retry`, `fork` and `rewind` |
| `worker` | all that a sender may, and claim, append, renew, stream, sweep and leave |
| `eraser` | all that a reader may, and `purge`, `purge_many` and `prune`, which cannot be undone |';
