-- The one tenant that the caller sees, or null for all. Views and _state filter by it, and so does every rule that goes
-- through _state.
create function noeta._scope() returns text
language plpgsql stable parallel restricted as $$
declare
  asked text := nullif(current_setting('noeta.tenant', true), '');
  bound text;
begin
  if not exists (select from noeta._binding) then
    return asked;
  end if;
  bound := noeta._bound_tenant();
  if bound <> asked then
    raise 'this role is bound to tenant %, so it cannot set another', bound using errcode = '42501';
  end if;
  return coalesce(bound, asked);
end
$$;
