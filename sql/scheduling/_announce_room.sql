-- Tasks of these lanes have been handed back. Tells the workers of each queue in which another is ready.
create function noeta._announce_room(lanes bigint[]) returns void
language plpgsql as $$
declare
  name text := '';
  freed bigint;
begin
  loop
    select t.queue into name from noeta._task t where t.queue > name and t.status = 'ready' order by t.queue limit 1;
    exit when not found;
    -- A probe for each. With "= any", or as a subquery of the query above, the plan may read the whole backlog.
    foreach freed in array lanes loop
      if exists (select from noeta._task t where t.queue = name and t.status = 'ready' and t.lane = freed) then
        perform noeta._notify(noeta.queue_channel(name), 'ready');
        exit;
      end if;
    end loop;
  end loop;
end
$$;
