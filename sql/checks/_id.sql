-- Returns the text of a JSON value that is fit to be an id, a name or a key.
create function noeta._id(task_id text, what text, value jsonb, required boolean default true) returns text
language plpgsql immutable as $$
declare
  id text := value #>> '{}';
begin
  if id is null and not required then
    return null;
  elsif id is null or id = '' or jsonb_typeof(value) <> 'string' then
    raise 'task %: % must be a non-empty string', coalesce(task_id, '(none)'), what using errcode = '22023';
  elsif octet_length(id) > 512 then
    raise 'task %: % is % bytes, over the limit of 512',
      coalesce(task_id, left(id, 40) || '...'), what, octet_length(id) using errcode = '54000';
  end if;
  return id;
end
$$;
