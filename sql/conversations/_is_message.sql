-- Whether a conversation reads an item as a message.
create function noeta._is_message(item jsonb) returns boolean
language sql immutable as $$
  select case item ->> 'type'
    when 'Say' then not item ? 'resume'
    when 'TimerFired' then item ->> 'name' is not null
    else false
  end
$$;
