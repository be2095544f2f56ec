create function noeta.deliver_many(deliveries jsonb) returns table (task_id text, seq bigint, repeated boolean)
language plpgsql as $$
declare
  made bigint[];
  made_seqs bigint[];
  places bigint[];
  rest jsonb;
  seqs bigint[];
begin
  deliveries := noeta._batch('deliveries', deliveries);
  perform noeta._lock(
    array_agg(d ->> 'task_id'),
    array_agg(d ->> 'task_id')
      filter (where d #> '{item,type}' = '"Cancel"' and not d @> '{"item": {"turn_only": true}}'),
    patient => true
  )
  from jsonb_array_elements(deliveries) d where jsonb_typeof(d -> 'task_id') = 'string';

  select array_agg(plain.n), array_agg(plain.seq) into made, made_seqs from noeta._deliver_plain(deliveries) plain;
  if coalesce(cardinality(made), 0) < jsonb_array_length(deliveries) then
    select left_out.places, left_out.elements into places, rest from noeta._all_but(deliveries, made) left_out;
    seqs := noeta._deliver(noeta._check_deliveries(noeta._printable(null, rest), null));
  end if;

  return query
  select deliveries -> (done.n::int - 1) ->> 'task_id', abs(done.seq), coalesce(done.seq < 0, false)
  from unnest(made || places, made_seqs || seqs) done (n, seq) order by done.n;
end
$$;

comment on function noeta.deliver_many is
'Makes many deliveries, all or none: a JSON array of `{"task_id", "item", "dedupe_key", "wake", "missing_ok"}`, each as
for `deliver`. Returns a row for each, in order; `repeated` says that its key had been used. It locks the tasks in the
kernel''s own order, so two batches cannot deadlock.';
