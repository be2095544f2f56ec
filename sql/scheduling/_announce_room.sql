-- A task of this lane has been handed back. Tells the workers of each queue in which another is ready.
create function noeta._announce_room(lane bigint) returns void
language plpgsql as $$
declare
  name text := '';
  ready boolean;
begin
  loop
    select t.queue, exists (
      select from noeta._task same
      where same.queue = t.queue and same.status = 'ready' and same.lane = _announce_room.lane
    )
    into name, ready
    from noeta._task t where t.queue > name and t.status = 'ready' order by t.queue limit 1;
    exit when not found;
    if ready then
      perform noeta._notify(noeta.queue_channel(name), 'ready');
    end if;
  end loop;
end
$$;
