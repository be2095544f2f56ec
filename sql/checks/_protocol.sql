-- Returns the "protocol" of a patch, or of a worker's options. Without one, it is the first.
create function noeta._protocol(task_id text, object jsonb) returns smallint
language plpgsql immutable as $$
declare
  protocol bigint := noeta._count(task_id, 'protocol', coalesce(nullif(object -> 'protocol', 'null'), '1'));
begin
  if protocol not between 1 and 32767 then
    raise 'task %: protocol must be from 1 to 32767, not %', task_id, protocol using errcode = '22023';
  end if;
  return protocol::smallint;
end
$$;
