-- The inbox seq of the message that a MessageAdded adds, if it names one.
create function noeta._joined_seq(event noeta._event) returns bigint
language sql immutable as $$
  select case when event.data ->> 'inbox_seq' ~ '^[0-9]{1,18}$' then (event.data ->> 'inbox_seq')::bigint end
$$;
