create function noeta.request_channel() returns text
language sql stable as $$
  select noeta._secret_channel('requests', coalesce(noeta._scope(), ''))
$$;

comment on function noeta.request_channel is
'The channel that is notified, with the task''s id, when a request opens or closes, and when a task stops for a
person or is woken from that. Its name is a secret of this database, as are those that `worker_channel` and `watch`
return, so ask for it each time that you connect. Each tenant has one of its own.';
