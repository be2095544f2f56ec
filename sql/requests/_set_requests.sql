-- Makes the task's open requests exactly those that its new wait names.
create function noeta._set_requests(task noeta._state, wait jsonb) returns noeta._state
language plpgsql as $$
declare
  arm jsonb;
  ids text[];
  named text[] := array[]::text[];
  details jsonb;
  until timestamptz;
begin
  for arm in select a from jsonb_array_elements(noeta._arms(wait)) a where a ->> 'on' in ('approval', 'question') loop
    ids := array(select jsonb_array_elements_text(arm -> 'ids'));
    details := noeta._object(
      task.task_id, 'detail, which is keyed by request id', coalesce(nullif(arm -> 'detail', 'null'), '{}'), ids
    );
    -- An "any" may hold the detail for its waits.
    details := coalesce(nullif(wait -> 'detail', 'null'), '{}') || details;
    until := noeta._readable(least((arm ->> 'until')::timestamptz, (wait ->> 'until')::timestamptz));
    perform noeta._open_request(task, id, arm ->> 'on', noeta._field(task.task_id, details, id, 'object'), until)
    from unnest(ids) id;
    named := named || ids;
    task.has_requests := true;
  end loop;

  update noeta._request r set closed_seq = 0
  where r.task_id = task.task_id and r.closed_seq is null and r.request_id not in (select unnest(named));
  if found then
    perform noeta._tell('requests', '', task.task_id);
  end if;
  return task;
end
$$;
