-- Returns JSON from outside, before anything has printed a part of it.
create function noeta._printable(task_id text, value jsonb) returns jsonb
language plpgsql immutable as $$
begin
  if not noeta._is_printable(value) then
    raise 'task %: the call has a number of more than 1000 digits, or its numbers come to over 32 MiB',
      coalesce(left(task_id, 512), '(none)') using errcode = '54000';
  end if;
  return value;
end
$$;
