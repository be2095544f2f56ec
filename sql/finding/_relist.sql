create function noeta._relist(task_id text, active_at timestamptz) returns void
language plpgsql as $$
begin
  update noeta._label l set active_at = _relist.active_at where l.task_id = _relist.task_id;
end
$$;
