create function noeta.signal(
  task_id text, name text, data jsonb default null,
  dedupe_key text default null, wake boolean default true, missing_ok boolean default false
) returns bigint
language plpgsql as $$
begin
  return noeta._send(
    task_id, jsonb_build_object('type', 'External', 'name', name, 'data', data), dedupe_key, wake, missing_ok
  );
end
$$;

comment on function noeta.signal is
'Sends a task a named signal, and returns its inbox seq. The other arguments are those of `deliver`.';
