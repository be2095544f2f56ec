-- The elements of a JSON array that are not at these places, and where they were.
create function noeta._all_but(batch jsonb, made bigint[]) returns table (places bigint[], elements jsonb)
language sql immutable as $$
  select array_agg(b.n order by b.n), jsonb_agg(b.element order by b.n)
  from jsonb_array_elements(batch) with ordinality b (element, n) where b.n not in (select unnest(made))
$$;
