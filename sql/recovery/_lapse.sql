-- Takes a locked task from a holder whose lease has run out, unless it was renewed beside the row.
create function noeta._lapse(task noeta._state, now timestamptz) returns noeta._state
language plpgsql as $$
begin
  task.lease_until := noeta._lease_until(task);
  if task.lease_until > now then
    return task;
  end if;

  perform noeta._confirm_lapse(task);
  task.interrupted := task.status = 'running' or task.in_flight is not null;
  task.ready_at := task.lease_until;
  task.status := 'ready';
  return noeta._drop_claim(task);
end
$$;
