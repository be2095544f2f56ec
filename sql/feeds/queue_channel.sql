create function noeta.queue_channel(queue text default 'default') returns text
language sql immutable as $$
  select noeta._channel('queue', queue)
$$;

comment on function noeta.queue_channel is
'The channel that is notified when a task of this queue becomes claimable (payload `ready`) or gets a due time
(payload `due`). One transaction sends each at most once, however many tasks it wakes.';
