-- Checks a message's attachments, which may be one reference or an array. Returns an array, or null for none.
create function noeta._check_references(task_id text, attachments jsonb) returns jsonb
language plpgsql immutable as $$
begin
  attachments := '[]'::jsonb || nullif(attachments, 'null');
  if jsonb_array_length(attachments) > 100 then
    raise 'task %: % attachments in one message, over the limit of 100', task_id, jsonb_array_length(attachments)
      using errcode = '54000';
  end if;
  return (
    select jsonb_agg(noeta._check_reference(task_id, a.reference) order by a.n)
    from jsonb_array_elements(attachments) with ordinality a (reference, n)
  );
end
$$;
