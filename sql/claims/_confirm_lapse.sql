-- A renewal beside the row leaves the row as it was, so an old snapshot would miss it and not be told. Before such a
-- caller calls a lease lapsed, this makes Postgres raise 40001 if there is a renewal that it cannot see.
create function noeta._confirm_lapse(task noeta._state) returns void
language plpgsql as $$
begin
  if current_setting('transaction_isolation') in ('repeatable read', 'serializable') then
    insert into noeta._renewal (task_id, epoch, lease_until) values (task.task_id, task.epoch, task.lease_until)
    on conflict do nothing;
  end if;
end
$$;
