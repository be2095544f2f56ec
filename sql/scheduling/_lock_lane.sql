-- One claim at a time counts a lane. It also writes a row, so that one with an old snapshot gets 40001.
create function noeta._lock_lane(lane bigint) returns boolean
language plpgsql as $$
declare
  stripe int := ((lane >> 1) % 256)::int;
begin
  if not pg_try_advisory_xact_lock(hashtext('noeta.lanes'), stripe) then
    return false;
  end if;
  insert into noeta._stripe values (stripe)
  on conflict on constraint _stripe_pkey do update set stripe = excluded.stripe;
  return true;
end
$$;
