-- Refuses a call that reaches the tasks of all tenants at once, if the caller is confined to one.
create function noeta._require_no_scope(action text) returns void
language plpgsql stable as $$
begin
  if noeta._scope() is not null then
    raise 'a caller that is confined to a tenant cannot %', action
      using errcode = '42501', hint = 'Workers serve every tenant. Unset noeta.tenant, or use a role that is not bound.';
  end if;
end
$$;
