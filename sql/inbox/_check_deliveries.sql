-- Checks a JSON array of deliveries. One that a task sends fails for a missing or ended receiver only if it is
-- required.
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
    delivery := noeta._object(id, 'a delivery', deliveries -> i, '{task_id,item,dedupe_key,wake,missing_ok,required}');
    checked := array_append(checked, noeta._check_delivery(
      id,
      delivery -> 'item',
      noeta._field(id, delivery, 'dedupe_key', 'string') #>> '{}',
      noeta._field(id, delivery, 'wake', 'boolean')::boolean,
      (noeta._field(id, delivery, 'missing_ok', 'boolean')::boolean or from_task is not null)
        and noeta._field(id, delivery, 'required', 'boolean') is distinct from 'true',
      sender
    ));
  end loop;
  return checked;
end
$$;
