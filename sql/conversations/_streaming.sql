-- The text and thinking of each of a task's activities that is streaming.
create function noeta._streaming(task noeta._state) returns table (activity text, text text, thinking text)
language plpgsql stable as $$
begin
  return query
  select
    c.activity collate "default", string_agg(c.text, '' order by c.n) filter (where c.thinking is not true),
    string_agg(c.text, '' order by c.n) filter (where c.thinking)
  from noeta._chunk c
  where c.task_id = task.task_id and c.epoch = task.epoch
  group by c.activity
  having noeta._is_live(task, task.epoch, c.activity)
  order by c.activity;
end
$$;
