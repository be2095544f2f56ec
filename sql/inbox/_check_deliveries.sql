-- Checks a JSON array of deliveries. Those that a task sends never fail for a missing or ended receiver.
create function noeta._check_deliveries(deliveries jsonb, from_task text) returns noeta._delivery[]
language plpgsql stable as $$
declare
  sender jsonb := noeta._sender(from_task);
  checked noeta._delivery[] := array[]::noeta._delivery[];
  delivery jsonb;
  id text;
begin
  deliveries := noeta._batch('deliveries', deliveries);
  for i in 0 .. jsonb_array_length(deliveries) - 1 loop
    id := noeta._id(from_task, 'a delivery''s task_id', deliveries -> i -> 'task_id');
    delivery := noeta._object(id, 'a delivery', deliveries -> i, '{task_id,item,dedupe_key,wake,missing_ok}');
    checked := array_append(checked, noeta._check_delivery(
      id,
      delivery -> 'item',
      noeta._field(id, delivery, 'dedupe_key', 'string') #>> '{}',
      noeta._field(id, delivery, 'wake', 'boolean')::boolean,
      noeta._field(id, delivery, 'missing_ok', 'boolean')::boolean or from_task is not null,
      sender
    ));
  end loop;
  return checked;
end
$$;
