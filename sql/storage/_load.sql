-- Locks tasks and returns them, in the order given, with a null for each that is missing or, for an impatient caller,
-- busy. A patient caller with more than one has been through _lock.
create function noeta._load(task_ids text[], patient boolean) returns noeta._state[]
language plpgsql as $$
declare
  task noeta._state;
begin
  if not patient then
    return array(
      select (select t from noeta._state t where t.task_id = id for no key update skip locked) from unnest(task_ids) id
    );
  elsif cardinality(task_ids) > 1 then
    return array(
      select (select t from noeta._state t where t.task_id = id for no key update) from unnest(task_ids) id
    );
  end if;
  select t.* into task from noeta._state t where t.task_id = task_ids[1] for no key update;
  return array[task];
end
$$;
