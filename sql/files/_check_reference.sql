-- Checks the shape of a reference to a file, and returns it with all its fields.
create function noeta._check_reference(task_id text, reference jsonb) returns jsonb
language plpgsql immutable as $$
declare
  media_type text;
begin
  reference := noeta._object(task_id, 'an attachment', reference, '{id,media_type,name,size}');
  media_type := lower(noeta._trim(noeta._id(task_id, 'an attachment''s media_type', reference -> 'media_type')));
  if media_type !~ '^[!-.0-~]+/[!-~][ -~]*$' then
    raise 'task %: media_type must be like image/png, not "%"', task_id, media_type using errcode = '22023';
  end if;
  return jsonb_build_object(
    'id', noeta._id(task_id, 'an attachment''s id', reference -> 'id'),
    'media_type', media_type,
    'name', noeta._id(task_id, 'an attachment''s name', nullif(reference -> 'name', '""'), false),
    'size', reference -> 'size'
  );
end
$$;
