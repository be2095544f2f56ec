-- About how much JSON a task's next holder will read: its snapshot, the log after that, and its inputs.
create function noeta._bytes_to_read(task noeta._state) returns bigint
language plpgsql stable as $$
begin
  return (
    select sum(part.bytes) from (
      select e.bytes from noeta._event e
      where e.task_id = task.task_id and e.seq > coalesce(task.snapshot_seq, task.log_from - 1)
      union all
      select i.bytes from noeta._inbox i where i.task_id = task.task_id and i.seq > task.inbox_read_seq
      union all
      select pg_column_size(s.state) * 8 from noeta._snapshot s -- It is stored compressed.
      where s.task_id = task.task_id and task.snapshot_seq is not null
    ) part
  );
end
$$;
