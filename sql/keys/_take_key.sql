-- Gives a task its unique key, and returns null; or returns the id of the task that has it, which is then locked, and
-- so cannot end before the caller's transaction does. "spec" is kept for _hand_over.
create function noeta._take_key(task noeta._state, spec jsonb) returns text
language plpgsql as $$
declare
  owner text := coalesce(task.tenant, '');
  holder noeta._state;
begin
  loop
    insert into noeta._unique (tenant, kind, key, task_id) values (owner, task.kind, task.unique_key, task.task_id)
    on conflict do nothing;
    exit when found;

    holder := (noeta._load(array(
      select u.task_id from noeta._unique u where u.tenant = owner and u.kind = task.kind and u.key = task.unique_key
    ), patient => true))[1];
    update noeta._unique u set
      joined_seq = coalesce(u.joined_seq, holder.inbox_seq), spec = _take_key.spec - 'task_id'
    where u.tenant = owner and u.kind = task.kind and u.key = task.unique_key and u.task_id = holder.task_id;
    if found then
      return holder.task_id;
    end if;
  end loop;
  return null;
end
$$;
