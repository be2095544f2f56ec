-- The floor for claims of these kinds, if there is one. Its newest row comes first in the index, before the dead ones.
create function noeta._floor_of(queue text, kinds text[]) returns setof noeta._floor
language sql stable as $$
  select * from noeta._floor f
  where f.queue = _floor_of.queue and f.kinds_hash = hashtextextended(array_to_string(kinds, ' '), 0)
  order by f.at desc limit 1
$$;
