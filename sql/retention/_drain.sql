-- Deletes up to max_rows of the events and items of locked, ended tasks, and returns how many.
create function noeta._drain(task_ids text[], max_rows bigint) returns bigint
language plpgsql as $$
declare
  events bigint;
  items bigint;
begin
  -- First, as in _delete.
  delete from noeta._restarted r where r.task_id = any(task_ids);
  delete from noeta._event e where e.ctid = any(array(
    select old.ctid from noeta._event old where old.task_id = any(task_ids) limit max_rows
  ));
  get diagnostics events = row_count;
  delete from noeta._inbox i where i.ctid = any(array(
    select old.ctid from noeta._inbox old where old.task_id = any(task_ids) limit max_rows - events
  ));
  get diagnostics items = row_count;
  return events + items;
end
$$;
