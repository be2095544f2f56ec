-- Deletes locked, ended tasks. Those have no timers, requests or snapshot.
create function noeta._delete(task_ids text[]) returns void
language plpgsql as $$
begin
  -- First, because a prune that trims a task's past holds these rows while it deletes the others.
  delete from noeta._restarted r where r.task_id = any(task_ids);
  delete from noeta._event e where e.task_id = any(task_ids);
  delete from noeta._inbox i where i.task_id = any(task_ids);
  delete from noeta._label l where l.task_id = any(task_ids);
  delete from noeta._published p where p.task_id = any(task_ids);
  delete from noeta._misfit m where m.task_id = any(task_ids);
  delete from noeta._forgotten f where f.task_id = any(task_ids);
  delete from noeta._spent s where s.scope = 'root' and s.key = any(task_ids);
  delete from noeta._task t where t.task_id = any(task_ids);
  perform noeta._free_files(task_ids);

  -- Last, because renew and stream write these beside the task's lock. The deletion of its row has waited for them.
  delete from noeta._renewal r where r.task_id = any(task_ids);
  -- Whoever has locked a chunk is deleting it, in an order of their own.
  delete from noeta._chunk c where c.ctid = any(array(
    select old.ctid from noeta._chunk old where old.task_id = any(task_ids) for update skip locked
  ));
end
$$;
