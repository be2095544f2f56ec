-- Why a cancelled task cannot still be cleaning up at this time, or null if it can.
create function noeta._cleanup_ended(task noeta._state, at timestamptz) returns text
language sql stable as $$
  select case
    when bool_or(i.item ? 'again') then 'a second cancel ended its clean-up'
    when min(i.at) + interval '24 hours' < _cleanup_ended.at then 'its clean-up would outlast the limit of 24 hours'
  end
  from noeta._inbox i where i.task_id = task.task_id and i.seq between task.cancel_seq and task.interrupt_seq
$$;
