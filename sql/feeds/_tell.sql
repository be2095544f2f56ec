-- Sends a task's id to those who listen for "requests", a "worker" or a "task".
create function noeta._tell(feed text, id text, task_id text) returns void
language plpgsql as $$
begin
  perform noeta._notify(noeta._secret_channel(feed, id), task_id);
  if feed = 'requests' then
    perform noeta._notify(noeta._secret_channel(feed, t.tenant), t.task_id) from noeta._task t
    where t.task_id = _tell.task_id and t.tenant is not null;
  end if;
  perform noeta._notify(
    case feed when 'requests' then 'noeta_requests' else noeta._channel(feed, id) end, _tell.task_id
  )
  from noeta._secret s where s.old_names_until > statement_timestamp()
    and not exists (select from noeta._task t where t.task_id = _tell.task_id and t.tenant is not null);
end
$$;
