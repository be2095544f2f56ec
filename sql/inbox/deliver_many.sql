create function noeta.deliver_many(deliveries jsonb) returns table (task_id text, seq bigint, repeated boolean)
language plpgsql as $$
declare
  checked noeta._delivery[] := noeta._check_deliveries(deliveries, null);
  seqs bigint[];
begin
  perform noeta._lock(array_agg(d.task_id), array_agg(d.task_id) filter (where noeta._is_full_cancel(d.item)), true)
  from unnest(checked) d;
  seqs := noeta._deliver(checked);

  return query
  select d.task_id, abs(seqs[d.ordinality]), coalesce(seqs[d.ordinality] < 0, false)
  from unnest(checked) with ordinality d;
end
$$;

comment on function noeta.deliver_many is
'Makes many deliveries, all or none: a JSON array of `{"task_id", "item", "dedupe_key", "wake", "missing_ok"}`, each as
for `deliver`. Returns a row for each, in order; `repeated` says that its key had been used. It locks the tasks in the
kernel''s own order, so two batches cannot deadlock.';
