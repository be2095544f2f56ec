-- How many of a lane's tasks are claimed or hold a place. A kept claim counts: it can go back to work without asking.
create function noeta._held_in(lane bigint) returns bigint
language plpgsql as $$
begin
  return (select count(*) from noeta._task t where t.lane = _held_in.lane and t.lane <> 0 and t.holder is not null)
    + (select count(*) from noeta._task t where t.held_lane = _held_in.lane);
end
$$;
