-- Whether a stopped task has an activity in doubt that only a resume can settle.
create function noeta._awaits_resume(task noeta._state) returns boolean
language sql immutable as $$
  select coalesce(task.in_doubt @> '[{"in_doubt_until": "resume"}]', false)
$$;
