-- One delivery from an application: checks it, and returns the inbox seq.
create function noeta._send(task_id text, item jsonb, dedupe_key text, wake boolean, missing_ok boolean) returns bigint
language plpgsql as $$
declare
  seq bigint;
  delivery noeta._delivery;
begin
  if item -> 'type' = '"External"' then
    select made.seq into seq from noeta._deliver_plain(jsonb_build_array(
      jsonb_build_object('task_id', task_id, 'item', item, 'dedupe_key', dedupe_key, 'wake', wake)
    )) made;
    if found then
      return seq;
    end if;
  end if;

  item := noeta._printable(task_id, item);
  delivery := noeta._check_delivery(task_id, item, dedupe_key, wake, missing_ok, noeta._sender());
  if noeta._is_full_cancel(delivery.item) then
    perform noeta._lock('{}', array[task_id], patient => true);
  end if;
  return abs((noeta._deliver(array[delivery]))[1]);
end
$$;
