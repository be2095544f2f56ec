-- Returns a batch, which must be a JSON array, as a copy in memory: one that came straight from a table would be
-- decompressed again for each element.
create function noeta._batch(what text, value jsonb) returns jsonb
language plpgsql immutable as $$
begin
  if jsonb_typeof(value) is distinct from 'array' then
    raise '% must be a JSON array, not %', what, coalesce(jsonb_typeof(value), 'null') using errcode = '22023';
  end if;
  return value #> '{}';
end
$$;
