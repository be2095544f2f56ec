-- The seq of the item that was delivered with this key, if one was.
create function noeta._first_seq(task_id text, dedupe_key text) returns bigint
language plpgsql stable as $$
declare
  seq bigint;
begin
  -- Ordered as only the dedupe index is, so that a plan made for an empty table does not pick the primary key.
  select i.seq into seq from noeta._inbox i
  where i.task_id = _first_seq.task_id and i.dedupe_key between _first_seq.dedupe_key and _first_seq.dedupe_key
  order by i.dedupe_key limit 1;
  return seq;
end
$$;
