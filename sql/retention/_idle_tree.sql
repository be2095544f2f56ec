-- The ids of a conversation and its descendants, or null unless nothing has happened in it since the cutoff, and only a
-- message could make something happen.
create function noeta._idle_tree(root text, cutoff timestamptz) returns text[]
language plpgsql as $$
declare
  tree text[] := array[root];
  branch text[];
  child text;
begin
  -- A task's activity leaves out items that did not wake it, and all that it did under 0.1.0.
  if not exists (
    select from noeta._task t
    where t.task_id = root and t.parent_id is null and t.status = 'waiting' and t.holder is null and t.stopped is null
      and t.ready_at is null and t.timer_at is null and coalesce(t.active_at, t.created_at) <= cutoff
      and (select e.at <= cutoff from noeta._event e where e.task_id = root and e.seq = t.seq)
      and (t.idle or noeta._logged_wait(root, t.wait_seq) ->> 'on' = 'message')
      and not exists (select from noeta._inbox i where i.task_id = root and i.seq = t.inbox_seq and i.at > cutoff)
      and not exists (select from noeta._request r where r.task_id = root and r.closed_seq is null)
  ) then
    return null;
  end if;

  for child in select t.task_id from noeta._task t where t.parent_id = root loop
    branch := noeta._ended_tree(child, root, cutoff);
    if branch is null then
      return null;
    end if;
    tree := tree || branch;
  end loop;
  return tree;
end
$$;
