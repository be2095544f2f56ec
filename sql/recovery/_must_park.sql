-- Why an interrupted task cannot simply be run again, or null if it can.
create function noeta._must_park(task noeta._state) returns text
language sql immutable as $$
  select case when noeta._has_effect(task.in_flight) then 'effect_in_flight' when task.seals >= 2 then 'crash_loop' end
$$;
