-- Returns a JSON value that is within the limits. What passes here can be wrapped, sent and parsed again by any
-- worker, which is why no task can make a claim fail.
create function noeta._payload(task_id text, what text, value jsonb) returns jsonb
language plpgsql immutable as $$
declare
  bytes int := octet_length(value::text);
begin
  -- Anything shorter has no room to break a limit.
  if bytes > 512 then
    if bytes > 8 * 1024 * 1024 then
      raise 'task %: % is % bytes, over the limit of 8 MiB', task_id, what, bytes using errcode = '54000';
    elsif value @? 'strict $.**{257}' then
      raise 'task %: % is nested more than 256 levels deep', task_id, what using errcode = '54000';
    elsif value @? 'strict $.** ? (@ >= 1e1000 || @ <= -1e1000)' then
      raise 'task %: % has a number of more than 1000 digits', task_id, what using errcode = '54000';
    end if;
  end if;
  return value;
end
$$;
