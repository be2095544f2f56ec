create function noeta.request_channel() returns text
language sql immutable as $$
  select 'noeta_requests'
$$;

comment on function noeta.request_channel is
'The channel that is notified, with the task''s id, when a request opens or closes, and when a task stops for a
person or is woken from that.';
