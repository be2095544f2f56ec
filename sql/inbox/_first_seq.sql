-- The seq of the item that was delivered with this key, if one was.
create function noeta._first_seq(task_id text, dedupe_key text) returns bigint
language plpgsql stable as $$
declare
  seq bigint;
begin
  select i.seq into seq from noeta._inbox i
  where i.task_id collate "POSIX" = _first_seq.task_id and i.dedupe_key = _first_seq.dedupe_key;
  return seq;
end
$$;
