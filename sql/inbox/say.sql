create function noeta.say(
  task_id text, message text, timing text default 'next_turn',
  dedupe_key text default null, wake boolean default true, missing_ok boolean default false
) returns bigint
language plpgsql as $$
begin
  return noeta._send(
    task_id, jsonb_build_object('type', 'Say', 'message', message, 'when', timing), dedupe_key, wake, missing_ok
  );
end
$$;

comment on function noeta.say is
'Sends a task a message, and returns its inbox seq. With `timing => ''now''` an agent reads it at its next step; with
`next_turn`, after the turn that it is in. The other arguments are those of `deliver`.';
