create function noeta.attachment(task_id text, id text) returns bytea
language plpgsql stable as $$
declare
  data bytea;
begin
  if not exists (select from noeta._state t where t.task_id = attachment.task_id) then
    raise 'task %: no such task', left(task_id, 512) using errcode = 'NT001';
  end if;

  select b.data into data from noeta._bytes b
  where b.bytes_id = (
    select f.bytes_id from noeta._file f where f.task_id = attachment.task_id and f.id = attachment.id
  );
  if not found then
    raise 'task %: it has no attachment %', task_id, left(id, 100) using errcode = 'NT001';
  end if;
  return data;
end
$$;

comment on function noeta.attachment is
'The bytes of one of a task''s files, by the `id` in its reference. An unknown task or file raises `NT001`.';
