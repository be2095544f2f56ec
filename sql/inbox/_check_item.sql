-- Checks an item from outside the kernel, and returns it with all its fields.
create function noeta._check_item(task_id text, item jsonb) returns jsonb
language plpgsql immutable as $$
declare
  fields text[];
begin
  case item ->> 'type'
  when 'External' then
    item := '{"data": null}' || noeta._object(task_id, 'an External', item, '{type,name,data}')
      || jsonb_build_object('name', noeta._id(task_id, 'a signal''s name', item -> 'name'));

  when 'Say' then
    fields := '{type,message,when,resume,attachments}';
    if item -> 'resume' <> 'null' then
      fields := fields || '{on_behalf_of}';
    end if;
    item := noeta._object(task_id, 'a Say', item, fields) || jsonb_build_object(
      'message', noeta._field(task_id, item, 'message', 'string', true),
      'when', coalesce(item ->> 'when', 'next_turn')
    );
    if item ? 'attachments' then
      item := item - 'attachments'
        || noeta._if_any('attachments', noeta._check_references(task_id, item -> 'attachments'));
    end if;
    if item ->> 'when' not in ('next_turn', 'now') then
      raise 'task %: timing must be next_turn or now, not "%"', task_id, left(item ->> 'when', 100)
        using errcode = '22023';
    elsif item -> 'resume' = 'null' then
      item := item - 'resume';
    elsif item ? 'resume' then
      if coalesce(noeta._object(task_id, 'resume', item -> 'resume', '{action,data,activity,after_seq}') ->> 'action', '')
        not in ('retry', 'result') then
        raise 'task %: action must be retry or result', task_id using errcode = '22023';
      elsif noeta._id(task_id, 'activity', item #> '{resume,activity}', false) is null then
        item := item #- '{resume,activity}';
      end if;
      if item #>> '{resume,after_seq}' is null then
        item := item #- '{resume,after_seq}';
      else
        perform noeta._count(task_id, 'after_seq', item #> '{resume,after_seq}');
      end if;
    end if;

  when 'Answer' then
    item := '{"decision": null, "data": null}'
      || noeta._object(task_id, 'an Answer', item, '{type,request_id,decision,always,data,on_behalf_of}')
      || jsonb_build_object(
        'request_id', noeta._id(task_id, 'request_id', item -> 'request_id'),
        'always', coalesce(noeta._field(task_id, item, 'always', 'boolean'), 'false')
      );
    if item ->> 'decision' not in ('allow', 'deny') then
      raise 'task %: decision must be allow or deny, not "%"', task_id, left(item ->> 'decision', 100)
        using errcode = '22023';
    end if;

  when 'Cancel' then
    item := noeta._object(task_id, 'a Cancel', item, '{type,reason,turn_only,turn,on_behalf_of}') || jsonb_build_object(
      'reason', noeta._field(task_id, item, 'reason', 'string'),
      'turn_only', coalesce(noeta._field(task_id, item, 'turn_only', 'boolean'), 'false')
    );
    if item ->> 'turn' is null then
      item := item - 'turn';
    elsif noeta._count(task_id, 'turn', item -> 'turn') is not null and item -> 'turn_only' = 'false' then
      raise 'task %: a Cancel that names a turn needs "turn_only": true', task_id using errcode = '22023';
    end if;

  when 'ChildEnded', 'TimerFired' then
    raise 'task %: only the kernel delivers %', task_id, item ->> 'type' using errcode = '22023';

  else
    raise 'task %: an item must be a JSON object whose type is Say, Answer, Cancel or External', task_id
      using errcode = '22023';
  end case;

  if item ? 'on_behalf_of' and noeta._id(task_id, 'on_behalf_of', item -> 'on_behalf_of', false) is null then
    item := item - 'on_behalf_of';
  end if;
  return noeta._payload(task_id, 'the item', item);
end
$$;
