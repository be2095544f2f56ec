create function noeta.tick(queue text default 'default') returns int
language plpgsql as $$
begin
  perform noeta._require_no_scope('tick');
  return noeta._tick(queue);
end
$$;

comment on function noeta.tick is
'Starts the runs of this queue''s schedules that are due, cancels its tasks that have timed out, and counts what it did.
`claim` does this too, so a worker needs it only while it has no room to claim. It never waits for a lock.';
