-- The lines that have every ready task of these kinds.
create function noeta._lines_of(kinds text[]) returns setof noeta._line
language sql immutable as $$
  select distinct kind, 32767::smallint, (-32767)::smallint, '-infinity'::timestamptz from unnest(kinds) kind
$$;
