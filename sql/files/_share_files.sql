-- Gives a locked task some of another's files, without copying their bytes. With no "seq", each keeps the one it had.
-- Returns how many it gained.
create function noeta._share_files(from_id text, to_id text, ids text[], seq bigint) returns int
language plpgsql as $$
declare
  file noeta._file;
  shared int := 0;
begin
  for file in
    select f.* from noeta._file f
    where f.task_id = from_id and f.id = any(ids)
      and not exists (select from noeta._file own where own.task_id = to_id and own.id = f.id offset 0)
    order by f.bytes_id
  loop
    update noeta._bytes b set holders = b.holders + 1 where b.bytes_id = file.bytes_id;
    continue when not found;
    insert into noeta._file (task_id, id, bytes_id, size, seq)
    values (to_id, file.id, file.bytes_id, file.size, coalesce(_share_files.seq, file.seq));
    shared := shared + 1;
  end loop;
  return shared;
end
$$;
