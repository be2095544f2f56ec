-- The tenant that the caller's role is bound to. The role that logged in comes first, so that `set role` cannot widen
-- it. A role that has no binding of its own has that of any role whose rights it inherits, unless it is the owner.
create function noeta._bound_tenant() returns text
language plpgsql stable parallel restricted as $$
declare
  roles oid[] := array[to_regrole(quote_ident(session_user)), to_regrole(quote_ident(noeta._sender() ->> 'role'))];
  tenants text[];
begin
  for i in 1 .. 2 loop
    select array[b.tenant] into tenants from noeta._binding b where b.role = roles[i];
    if found then
      return tenants[1];
    end if;
  end loop;

  with recursive above (member, role) as (
    select own, own from unnest(roles) own where not pg_has_role(own, current_user, 'usage')
    union
    select above.member, m.roleid from above, pg_auth_members m where m.member = above.role
  )
  select array_agg(distinct b.tenant) into tenants from above, noeta._binding b
  where b.role = above.role and pg_has_role(above.member, above.role, 'usage');

  if cardinality(tenants) > 1 then
    raise 'this role is a member of the roles of several tenants, so it must `set role` to one' using errcode = '42501';
  end if;
  return tenants[1];
end
$$;
