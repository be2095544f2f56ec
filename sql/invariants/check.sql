create function noeta.check(root_id text default null) returns table (task_id text, invariant text, detail text)
-- Stable, so that it judges one moment, however busy the tasks are.
language plpgsql stable as $$
declare
  task noeta._state;
begin
  for task in select t.* from noeta._state t where $1 is null or t.root_id = $1 loop
    continue when noeta._is_purging(task.root_id);
    return query
    select task.task_id::text collate "default", broken.*
    from (
      select * from noeta._log_faults(task)
      union all
      select * from noeta._wake_faults(task)
      union all
      select * from noeta._tree_faults(task)
    ) broken;
  end loop;
end
$$;

comment on function noeta.check is
'Reads every task, or those of one root, and returns a row for each broken promise. It should return none. It works
from the logs and inboxes, takes no lock, and holds one snapshot for as long as it runs.

| `invariant` | Promise |
|---|---|
| `numbering` | the log and the inbox run from 1, or the last restart, to the task''s counters, with no gap |
| `taken_once` | each item is in the log once, unchanged and in order, or else is still unread |
| `epoch_order` | no event comes from an older epoch than the one before it |
| `no_silent_repeat` | an attempt that was lost with an effect in flight stopped the task, what it left in doubt was settled before the task went on, and no workflow began an effect again without a retry or an operator''s word |
| `one_wake` | a wait that was met has one `TaskWoken`, and no other has any |
| `no_lost_wake` | no task sleeps on an item that should wake it, on children that have all ended, or on a deadline, timer or start that nothing will fire |
| `cancel_cascades` | a live child of an ended or cancelled task is cancelled |
| `end_reported` | a live task has had `ChildEnded` from each child that has ended |';
