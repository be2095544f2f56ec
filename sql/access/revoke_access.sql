create function noeta.revoke_access(role name) returns void
language plpgsql as $$
begin
  execute format(
    'revoke all on all functions in schema noeta from %1$s; revoke all on all tables in schema noeta from %1$s;'
    ' revoke all on schema noeta from %1$s',
    noeta._grantee(role)
  );
end
$$;

comment on function noeta.revoke_access is
'Takes back all that `grant_access` has given to this role. What it has as a member of another role stays.';
