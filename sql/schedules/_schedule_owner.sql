-- The tenant whose schedule a caller means, or '' for none.
create function noeta._schedule_owner(tenant text) returns text
language plpgsql stable as $$
declare
  scope text := noeta._scope();
begin
  if tenant <> scope then
    raise 'the caller is confined to tenant %', scope using errcode = '42501';
  end if;
  return coalesce(tenant, scope, '');
end
$$;
