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

comment on function noeta.say(text, text, text, text, boolean, boolean) is
'Sends a task a message, and returns its inbox seq. With `timing => ''now''` an agent reads it at its next step; with
`next_turn`, after the turn that it is in. The other arguments are those of `deliver`.';

-- This has no defaults. With them, a call of five or six untyped arguments would fit both this and the first.
create function noeta.say(
  task_id text, message text, attachments jsonb, timing text, dedupe_key text, wake boolean, missing_ok boolean
) returns bigint
language plpgsql as $$
begin
  return noeta._send(
    task_id, jsonb_build_object('type', 'Say', 'message', message, 'when', timing, 'attachments', attachments),
    dedupe_key, wake, missing_ok
  );
end
$$;

comment on function noeta.say(text, text, jsonb, text, text, boolean, boolean) is
'With `attachments`, the message has files, and its text may be blank. Give one reference that `attach` returned for
this task, or an array of up to 100. A literal needs the cast `::jsonb`.';

create function noeta.say(task_id text, message text, attachments jsonb, timing text default 'next_turn') returns bigint
language plpgsql as $$
begin
  return noeta.say(task_id, message, attachments, timing, null, true, false);
end
$$;

comment on function noeta.say(text, text, jsonb, text) is
'This is the short form of that. To give `dedupe_key`, `wake` or `missing_ok`, give all seven arguments.';
