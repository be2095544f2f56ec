-- Fires due timers, and hands the holder the next part of the inbox: about 4 MiB, and at least one item. Logs
-- InputTaken for what is new in that, and TaskWoken once the item that met the wait is in the log.
create function noeta._take(task noeta._task, now timestamptz) returns noeta._taken
language plpgsql as $$
declare
  inputs jsonb := '[]'::jsonb;
  through bigint;
begin
  if noeta._due_at(task) <= now then
    task := noeta._fire_timers(task, now);
  end if;

  if task.inbox_seq > task.handed_seq then
    select max(part.seq), jsonb_agg(
      part.item || jsonb_build_object('seq', part.seq, 'sender', part.sender)
        || case when part.wake then '{}' else '{"wake": false}' end::jsonb
    )
    into through, inputs
    from (
      select i.seq, i.item, i.sender, i.wake, sum(i.bytes + 128) over (order by i.seq rows unbounded preceding) as bytes
      from noeta._inbox i
      where i.task_id = task.task_id and i.seq > task.handed_seq and i.seq <= task.handed_seq + 20000
      order by i.seq
    ) part
    where part.bytes <= 4 * 1024 * 1024 or part.seq = task.handed_seq + 1;

    if through > task.taken_seq then
      task := noeta._log(task, 'InputTaken', jsonb_build_object('through', through, 'items', case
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
  return (task, inputs)::noeta._taken;
end
$$;
