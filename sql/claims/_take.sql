-- Fires due timers, and hands the holder the next part of the inbox: about 4 MiB, and at least one item. Logs
-- InputTaken for what is new in that, and TaskWoken once the item that met the wait is in the log.
create function noeta._take(task noeta._state, now timestamptz) returns noeta._state
language plpgsql as $$
declare
  inputs jsonb := '[]'::jsonb;
  through bigint;
  items jsonb[];
  item jsonb;
  sender jsonb;
  wake boolean;
  size int;
  bytes int := 0;
begin
  if noeta._due_at(task) <= now then
    task := noeta._fire_timers(task, now);
  end if;

  if task.inbox_seq > task.handed_seq then
    through := task.handed_seq;
    while through < least(task.inbox_seq, task.handed_seq + 20000) loop
      select i.item, i.sender, i.wake, i.bytes into item, sender, wake, size
      from noeta._inbox i where i.task_id = task.task_id and i.seq = through + 1;
      bytes := bytes + size + 128;
      exit when bytes > 4 * 1024 * 1024 and items is not null;
      through := through + 1;
      item := item || jsonb_build_object('seq', through, 'sender', sender);
      items := array_append(items, case when wake then item else item || '{"wake": false}' end);
    end loop;
    inputs := to_jsonb(items);

    if through > task.taken_seq then
      task := noeta._log(task, 'InputTaken', jsonb_build_object('through', through, 'at', noeta._iso(now), 'items', case
        when task.handed_seq = task.taken_seq then inputs
        else jsonb_path_query_array(inputs, '$[*] ? (@.seq > $taken)', jsonb_build_object('taken', task.taken_seq))
      end));
      task.taken_seq := through;
    end if;
    task.handed_seq := through;
  end if;

  if task.met_seq <= task.taken_seq then
    task := noeta._close_wait(noeta._log(task, 'TaskWoken', jsonb_build_object(
      'wait_seq', task.wait_seq, 'inbox_seq', task.met_seq
    )));
  elsif task.taken_seq = task.inbox_seq then
    task.woken := false;
  end if;
  task.inputs := inputs;
  return task;
end
$$;
