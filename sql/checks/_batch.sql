-- Returns the length of a batch, which must be a JSON array.
create function noeta._batch(what text, value jsonb) returns int
language plpgsql immutable as $$
begin
  if jsonb_typeof(value) is distinct from 'array' then
    raise '% must be a JSON array, not %', what, coalesce(jsonb_typeof(value), 'null') using errcode = '22023';
  end if;
  return jsonb_array_length(value);
end
$$;
