create function noeta.worker_channel(worker text) returns text
language sql stable as $$
  select noeta._require_no_scope('listen as a worker');
  select noeta._secret_channel('worker', worker)
$$;

comment on function noeta.worker_channel is
'The channel that is notified, with the task''s id, when a task that this worker holds gets a delivery.';
