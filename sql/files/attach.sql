create function noeta.attach(task_id text, data bytea, media_type text, name text default null) returns jsonb
language plpgsql as $$
declare
  reference jsonb;
  stored uuid;
  task noeta._state;
begin
  if coalesce(octet_length(data), 0) = 0 then
    raise 'task %: the file is empty', left(task_id, 512) using errcode = '22023';
  elsif octet_length(data) > 64 * 1024 * 1024 then
    raise 'task %: the file is % bytes, over the limit of 64 MiB', left(task_id, 512), octet_length(data)
      using errcode = '54000';
  end if;
  reference := noeta._check_reference(left(task_id, 512), jsonb_build_object(
    'id', encode(sha256(data), 'hex'), 'media_type', media_type, 'name', name, 'size', octet_length(data)
  ));

  -- The bytes are written before the task is locked, so that its holder does not wait for that.
  if exists (select from noeta._state t where t.task_id = attach.task_id and t.outcome is null)
    and not exists (select from noeta._file f where f.task_id = attach.task_id and f.id = reference ->> 'id') then
    stored := gen_random_uuid();
    insert into noeta._bytes (bytes_id, holders, data) values (stored, 1, data);
  end if;

  task := (noeta._load(array[task_id], patient => true))[1];
  if task.task_id is null then
    raise 'task %: no such task', left(task_id, 512) using errcode = 'NT001';
  elsif task.status = 'ended' then
    raise 'task %: it has ended (%)', task_id, task.outcome using errcode = 'NT002';
  end if;

  if exists (select from noeta._file f where f.task_id = task.task_id and f.id = reference ->> 'id') then
    delete from noeta._bytes b where b.bytes_id = stored;
    return reference;
  elsif stored is null then
    -- Since that first look, the task has been started or retried.
    return noeta.attach(task_id, data, media_type, name);
  end if;

  insert into noeta._file (task_id, id, bytes_id, size, seq)
  values (task.task_id, reference ->> 'id', stored, octet_length(data), task.seq);
  perform noeta._save(array[noeta._needs_protocol_2(task, 'an attachment')]);
  return reference;
end
$$;

comment on function noeta.attach is
'Stores a file with a live task, and returns a reference to it: `{"id", "media_type", "name", "size"}`. Give that to
`say`, or put it in an event. The `id` is the SHA-256 of the bytes, in hex, and a task stores the same bytes only once.

A file stays until the last task that has it is pruned or purged. An empty file raises `22023`, and one of over 64 MiB
raises `54000`. An unknown task raises `NT001`, and an ended one `NT002`.';
