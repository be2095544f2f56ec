-- Checks a throttle's key, and makes the caller the only one to use it until its transaction ends.
create function noeta._lock_throttle(key text) returns void
language plpgsql as $$
begin
  perform noeta._id(null, 'a throttle''s key', to_jsonb(key));
  if noeta._scope() is not null and noeta._bound_tenant() is not null then
    raise 'throttles are shared by all tenants, so a role that is bound to one cannot use them' using errcode = '42501';
  end if;
  perform pg_advisory_xact_lock(hashtext('noeta.throttles'), hashtext(key));
end
$$;
