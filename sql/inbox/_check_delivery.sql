-- Checks a delivery from outside the kernel.
create function noeta._check_delivery(
  task_id text, item jsonb, dedupe_key text, wake boolean, missing_ok boolean, sender jsonb
) returns noeta._delivery
language plpgsql stable as $$
declare
  answer_key text;
begin
  item := noeta._check_item(task_id, item);
  if item ->> 'type' = 'Answer' then
    answer_key := 'answer:' || (item ->> 'request_id');
  elsif item ->> 'name' !~ '^[!-~](.*[!-~])?$' then
    perform noeta._check_signal_name(task_id, item ->> 'name');
  end if;

  if dedupe_key is distinct from answer_key and dedupe_key is not null then
    if noeta._id(task_id, 'dedupe_key', to_jsonb(dedupe_key)) ~ '^(answer|child|timer):' then
      raise 'task %: keys that begin with answer:, child: or timer: are the kernel''s', task_id using errcode = '22023';
    end if;
  end if;

  if item ->> 'type' = 'Answer' or item ? 'resume' then
    perform noeta._check_approver(task_id, sender);
  end if;

  -- These settle something for good. A task that slept through one would wait for ever.
  if not wake and (item ->> 'type' in ('Answer', 'Cancel') or item ? 'resume') then
    raise 'task %: this % must wake the task', task_id, item ->> 'type' using errcode = '22023';
  end if;

  return (
    task_id, item, coalesce(answer_key, dedupe_key), coalesce(wake, true), coalesce(missing_ok, false), sender
  )::noeta._delivery;
end
$$;
