-- Takes their files from tasks that are being deleted, and deletes the bytes that no other task has.
create function noeta._free_files(task_ids text[]) returns void
language plpgsql as $$
declare
  freed record;
  remaining bigint;
begin
  for freed in
    with gone as (delete from noeta._file f where f.task_id = any(task_ids) returning f.bytes_id)
    select gone.bytes_id, count(*) as holders from gone group by gone.bytes_id order by gone.bytes_id
  loop
    update noeta._bytes b set holders = b.holders - freed.holders where b.bytes_id = freed.bytes_id
    returning b.holders into remaining;
    delete from noeta._bytes b where b.bytes_id = freed.bytes_id and remaining = 0;
  end loop;
end
$$;
