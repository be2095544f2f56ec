-- A facet for each label that is no list or object, within this tenant or, for null, among all.
create function noeta._facets(tenant text, labels jsonb) returns setof bigint
language sql stable as $$
  select jsonb_hash_extended(jsonb_build_array(tenant, l.key, l.value), 0) from jsonb_each(labels) l
  where jsonb_typeof(l.value) not in ('array', 'object')
$$;
