-- A count of tokens or a cost from an event, or null for anything that could not be one. Any handler may log these.
create function noeta._amount(value jsonb) returns numeric
language sql immutable as $$
  select case when jsonb_typeof(value) = 'number' and value >= '0' and value < '1e15' then
    trim_scale(round(value::numeric, 15))
  end
$$;
