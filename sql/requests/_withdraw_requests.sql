-- Closes requests that the holder no longer wants answered, without waiting for a wait that leaves them out.
create function noeta._withdraw_requests(task_id text, ids jsonb) returns void
language plpgsql as $$
declare
  named text[] := array(select noeta._id(task_id, 'each id in withdraw', id) from jsonb_array_elements(ids) id);
begin
  update noeta._request r set closed_seq = 0
  where r.task_id = _withdraw_requests.task_id and r.closed_seq is null and r.request_id = any(named);
  if found then
    perform noeta._tell('requests', '', task_id);
  end if;
end
$$;
