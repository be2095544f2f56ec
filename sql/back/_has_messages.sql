-- Whether a task is a conversation: a message has joined it, though that may have been rewound.
create function noeta._has_messages(task noeta._state) returns boolean
language plpgsql stable as $$
begin
  return exists (
    select from noeta._event e
    where e.task_id = task.task_id and e.seq > task.log_from and e.type in ('MessageAdded', 'TaskRewound')
  );
end
$$;
