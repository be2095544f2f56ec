-- Returns labels that are small enough to live on the task's row.
create function noeta._labels(task_id text, labels jsonb) returns jsonb
language plpgsql immutable as $$
begin
  if octet_length(labels::text) > 8192 then
    raise 'task %: labels are over the limit of 8 KiB', task_id using errcode = '54000';
  end if;
  return noeta._payload(task_id, 'the labels', labels);
end
$$;
