create function noeta.revoke_access(role name) returns void
language plpgsql as $$
begin
  perform pg_advisory_xact_lock(x'6e6f6574612d7067'::bigint); -- As in grant_access.
  execute format(
    'revoke all on all functions in schema noeta from %1$s; revoke all on all tables in schema noeta from %1$s;'
    ' revoke all on schema noeta from %1$s',
    noeta._grantee(role)
  );
end
$$;

comment on function noeta.revoke_access is
'Takes back all that this role has been given in schema `noeta`. What it has as a member of another role stays.';
