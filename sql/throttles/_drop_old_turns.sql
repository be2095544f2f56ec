-- Forgets turns and pauses that no longer count.
create function noeta._drop_old_turns(most int) returns void
language plpgsql as $$
declare
  now timestamptz := noeta._now();
begin
  delete from noeta._turn t where t.ctid = any(array(
    select old.ctid from noeta._turn old where old.until < now order by old.until limit most for update skip locked
  ));
  delete from noeta._pause p where p.key = any(array(
    select old.key from noeta._pause old where old.until < now limit most for update skip locked
  ));
end
$$;
