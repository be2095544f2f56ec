create function noeta.current_tenant() returns text
language plpgsql stable parallel restricted as $$
begin
  return noeta._scope();
end
$$;

comment on function noeta.current_tenant is
'The tenant that the caller is confined to: the one that its role is bound to, or else the setting `noeta.tenant`. Every
view and function then sees that tenant''s tasks alone, and `start` gives them that tenant. Null means that it sees all.';
