-- The simple waits that make up a wait: those of an "any", or else itself.
create function noeta._arms(wait jsonb) returns jsonb
language sql stable as $$
  select case wait ->> 'on' when 'any' then wait -> 'of' else jsonb_build_array(wait) end
$$;
