-- A list of activities without those of these ids, or null if none is left.
create function noeta._without(activities jsonb, ids text[]) returns jsonb
language sql immutable as $$
  select jsonb_agg(a.activity order by a.n) from jsonb_array_elements(activities) with ordinality a (activity, n)
  where a.activity ->> 'id' not in (select unnest(ids))
$$;
