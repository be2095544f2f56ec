-- Sees that a locked task has the files of a message, which a task that sends it shares. Returns the item to store.
create function noeta._accept_files(task noeta._state, item jsonb, sender_id text) returns jsonb
language plpgsql as $$
declare
  reference jsonb;
  accepted jsonb := '[]'::jsonb;
  size int;
begin
  if sender_id <> task.task_id then
    perform noeta._share_files(
      sender_id, task.task_id, array(select a ->> 'id' from jsonb_array_elements(item -> 'attachments') a), task.seq
    );
  end if;

  for reference in select jsonb_array_elements(item -> 'attachments') loop
    select f.size into size from noeta._file f where f.task_id = task.task_id and f.id = reference ->> 'id';
    if not found then
      raise 'task %: it has no attachment %', task.task_id, left(reference ->> 'id', 100)
        using errcode = '22023', hint = 'Store the file with noeta.attach first.';
    end if;
    accepted := accepted || (reference || jsonb_build_object('size', size));
  end loop;
  return item || jsonb_build_object('attachments', accepted);
end
$$;
