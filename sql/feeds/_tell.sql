-- Sends a task's id to those who listen for "requests", a "worker" or a "task".
create function noeta._tell(feed text, id text, task_id text) returns void
language plpgsql as $$
begin
  perform noeta._notify(noeta._secret_channel(feed, id), task_id);
  perform noeta._notify(case feed when 'requests' then 'noeta_requests' else noeta._channel(feed, id) end, task_id)
  from noeta._secret s where s.old_names_until > statement_timestamp();
end
$$;
