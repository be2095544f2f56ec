-- Puts all of a locked task's unread items into its log.
create function noeta._take_all(task noeta._state) returns noeta._state
language plpgsql as $$
begin
  task.handed_seq := task.taken_seq;
  while task.taken_seq < task.inbox_seq loop
    task := noeta._take(task, noeta._now());
  end loop;
  return task;
end
$$;
