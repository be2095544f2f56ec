create function noeta._close_wait(task noeta._state) returns noeta._state
language plpgsql immutable as $$
begin
  task.wait_seq := null;
  task.wait_only := false;
  task.idle := false;
  task.deadline := null;
  task.blockers := null;
  task.met_seq := null;
  task.woken := false;
  return task;
end
$$;
