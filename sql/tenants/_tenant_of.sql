-- Gives a new task its tenant and context: its starter's, if a task starts it, and otherwise those that it asks for.
create function noeta._tenant_of(task noeta._state, named text, spec jsonb, starter noeta._state) returns noeta._state
language plpgsql stable as $$
declare
  scope text;
begin
  if starter.task_id is not null then
    task.tenant := starter.tenant;
    task.context := starter.context;
  else
    scope := noeta._scope();
    task.tenant := scope;
    if spec ?| '{tenant,context}' then
      task.tenant := coalesce(noeta._id(named, 'tenant', spec -> 'tenant', false), scope);
      task.context := noeta._payload(named, 'the context', noeta._field(named, spec, 'context', 'object'));
      if task.tenant <> scope then
        raise 'task %: the caller is confined to tenant %', named, scope using errcode = '42501';
      elsif octet_length(task.context::text) > 8192 then
        raise 'task %: the context is over the limit of 8 KiB', named using errcode = '54000';
      end if;
    end if;
  end if;
  task.share := coalesce((hashtextextended(task.tenant, 0) & 9223372036854775807) | 1, 0);
  return task;
end
$$;
