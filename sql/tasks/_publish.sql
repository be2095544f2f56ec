-- Merges values into those that a task shows. They are not on its row, which every wake would then copy.
create function noeta._publish(task_id text, given jsonb) returns void
language plpgsql as $$
declare
  bytes int;
begin
  insert into noeta._published as p (task_id, data) values (task_id, noeta._payload(task_id, 'publish', given))
  on conflict on constraint _published_pkey do update set data = p.data || excluded.data
  where p.data <> p.data || excluded.data
  returning octet_length(p.data::text) into bytes;
  if bytes > 64 * 1024 then
    raise 'task %: what it publishes is % bytes, over the limit of 64 KiB', task_id, bytes using errcode = '54000';
  end if;
end
$$;
