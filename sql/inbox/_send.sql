-- One delivery from an application: checks it, and returns the inbox seq.
create function noeta._send(task_id text, item jsonb, dedupe_key text, wake boolean, missing_ok boolean) returns bigint
language plpgsql as $$
declare
  delivery noeta._delivery := noeta._check_delivery(task_id, item, dedupe_key, wake, missing_ok, noeta._sender());
begin
  if noeta._is_full_cancel(delivery.item) then
    perform noeta._lock('{}', array[task_id], patient => true);
  end if;
  return abs((noeta._deliver(array[delivery]))[1]);
end
$$;
