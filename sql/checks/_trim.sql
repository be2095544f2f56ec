-- Returns a text without what cannot be seen at its ends: spaces of any width, line breaks and byte order marks.
create function noeta._trim(value text) returns text
language plpgsql immutable as $$
declare
  unseen constant text := e'[\t-\r \\u00a0\\u2000-\\u200b\\u202f\\u3000\\ufeff]+';
begin
  return regexp_replace(value, '^' || unseen || '|' || unseen || '$', '', 'g');
end
$$;
