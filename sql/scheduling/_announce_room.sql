-- Tasks of these lanes have been handed back. Tells the workers of each queue in which another is ready.
create function noeta._announce_room(lanes bigint[]) returns void
language plpgsql as $$
declare
  name text;
  freed bigint;
begin
  foreach freed in array lanes loop
    name := '';
    loop
      select t.queue into name from noeta._task t
      where t.lane = freed and t.queue > name and t.status = 'ready' and t.concurrency_key is not null
      order by t.lane, t.queue limit 1;
      exit when not found;
      perform noeta._notify(noeta._channel('queue', name), 'ready');
    end loop;
  end loop;
end
$$;
