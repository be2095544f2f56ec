-- Whether JSON from outside can safely be turned into text, as measuring it takes. The eight bytes of 1e131071 print as
-- 131,072, and so do those of 0e-16383, nearly. This counts such digits without printing them.
create function noeta._is_printable(value jsonb) returns boolean
language plpgsql immutable as $$
begin
  if value is null or pg_column_size(value) < 512 and pg_column_compression(value) is null
    or not value @? 'strict $.** ? (@.type() == "number" && (@.abs() < 1e-20 || @.abs() >= 1e20))' then
    return true;
  end if;
  return not value @? 'strict $.** ? (@ >= 1e1000 || @ <= -1e1000)' and (
    select sum(scale(n::numeric) + length(trunc(n::numeric)::text)) <= 32 * 1024 * 1024
    from jsonb_path_query(value, 'strict $.** ? (@.type() == "number")') n
  );
end
$$;
