-- JSON with no key "traceback" at any depth. A transcript is shown to end users, and a traceback is for developers.
create function noeta._without_traceback(value jsonb) returns jsonb
language plpgsql immutable as $$
begin
  if (value @? 'lax $.**.traceback') is not true then
    return value;
  elsif jsonb_typeof(value) = 'array' then
    return (
      select jsonb_agg(noeta._without_traceback(a.element) order by a.n)
      from jsonb_array_elements(value) with ordinality a (element, n)
    );
  end if;
  return (
    select coalesce(jsonb_object_agg(f.key, noeta._without_traceback(f.field)), '{}')
    from jsonb_each(value - 'traceback') f (key, field)
  );
end
$$;
