-- Deletes live text whose activity is over, for up to this many activities.
create function noeta._drop_dead_text(max_activities int) returns void
language plpgsql as $$
declare
  dead noeta._chunk;
begin
  for dead in
    select c.* from noeta._chunk c
    where c.n = (
        select min(first.n) from noeta._chunk first
        where first.task_id = c.task_id and first.epoch = c.epoch and first.activity = c.activity
      )
      and not exists (
        select from noeta._state t where t.task_id = c.task_id and noeta._is_live(t, c.epoch, c.activity) offset 0
      )
    limit max_activities
    for update skip locked
  loop
    delete from noeta._chunk c where c.task_id = dead.task_id and c.epoch = dead.epoch and c.activity = dead.activity;
  end loop;
end
$$;
