-- Checks an activity, and returns it as the lists of those in flight and in doubt hold it.
create function noeta._check_activity(task_id text, activity jsonb) returns jsonb
language plpgsql immutable as $$
declare
  until text := noeta._object(task_id, 'an activity', activity, '{id,name,effect,cleanup,in_doubt_until}')
    ->> 'in_doubt_until';
  checked jsonb := jsonb_build_object(
    'id', noeta._id(task_id, 'an activity''s id', activity -> 'id'),
    'name', coalesce(noeta._id(task_id, 'an activity''s name', activity -> 'name', false), activity ->> 'id'),
    'effect', coalesce(noeta._field(task_id, activity, 'effect', 'boolean'), 'false')
  );
begin
  if until is null then
    return checked;
  elsif until not in ('resume', 'message') then
    raise 'task %: in_doubt_until must be resume or message, not "%"', task_id, left(until, 100)
      using errcode = '22023';
  end if;
  return checked || jsonb_build_object('in_doubt_until', until);
end
$$;
