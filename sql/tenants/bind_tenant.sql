create function noeta.bind_tenant(role name, tenant text) returns void
language plpgsql as $$
declare
  bound regrole := noeta._grantee(role)::regrole;
begin
  perform noeta._require_no_scope('bind a role');
  delete from noeta._binding b where b.role = bound;
  if tenant is not null then
    insert into noeta._binding (role, tenant) values (bound, noeta._id(null, 'tenant', to_jsonb(tenant)));
  end if;
end
$$;

comment on function noeta.bind_tenant is
'Confines a role, and its members, to one tenant, as `noeta.tenant` does a transaction; but no setting of the role''s
own can widen this. A null `tenant` lifts it. The role still needs a level from `grant_access`. Only the owner can call
it.

The first binding makes the views security barriers, so that no function in a `where` clause sees a hidden row. Postgres
then cannot use an index to join to one: join `lateral`, or compare with `= any(array(...))`.';
