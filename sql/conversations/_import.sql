-- Logs the events of a history, which _read_history has made, for a task that has just been created.
create function noeta._import(task_id text, events jsonb[]) returns void
language plpgsql as $$
declare
  task noeta._state := (noeta._load(array[task_id], patient => true))[1];
begin
  task.protocol := 2;
  perform noeta._save(array[noeta._log_events(task, to_jsonb(events))]);
end
$$;
