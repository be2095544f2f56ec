-- The facet under which to look for tasks that match these filters, or null if no label among them has one.
create function noeta._rarest_facet(filters jsonb) returns bigint
language plpgsql stable as $$
declare
  facets bigint[] := array(select noeta._facets(coalesce(noeta._scope(), filters ->> 'tenant'), filters -> 'labels'));
begin
  if cardinality(facets) <= 1 then
    return facets[1];
  end if;
  return (
    select f.facet from unnest(facets) f (facet)
    order by (select count(*) from (select from noeta._label l where l.facet = f.facet limit 1000) listed) limit 1
  );
end
$$;
