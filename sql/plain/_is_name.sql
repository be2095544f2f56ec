-- Whether _id would accept this.
create function noeta._is_name(value jsonb) returns boolean
language sql immutable as $$
  select jsonb_typeof(value) = 'string' and octet_length(value #>> '{}') between 1 and 512
$$;
