-- A role's name, quoted for a grant. "public" is no role, and the owner's own rights are not to be changed.
create function noeta._grantee(role name) returns text
language plpgsql stable as $$
begin
  if not exists (select from pg_roles r where r.rolname = role) then
    raise 'there is no role "%"', role using errcode = '22023';
  elsif role = current_user then
    raise 'role "%" owns the schema, and may do everything', role using errcode = '22023';
  end if;
  return quote_ident(role);
end
$$;
