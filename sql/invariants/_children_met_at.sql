-- The inbox seq by which all the children that some part of a wait names had reported, if they have.
-- Groups are left out, since nothing says who belonged to one at an earlier time.
create function noeta._children_met_at(task_id text, wait jsonb) returns bigint
language sql stable as $$
  select min(reports.last)
  from jsonb_array_elements(noeta._arms(wait)) arm, lateral (
    select max(seq) as last
    from jsonb_array_elements_text(arm -> 'ids') id, noeta._first_seq(task_id, 'child:' || id) seq
    having count(seq) = count(*)
  ) reports
  where arm ->> 'on' = 'children' and jsonb_typeof(arm -> 'ids') = 'array'
$$;
