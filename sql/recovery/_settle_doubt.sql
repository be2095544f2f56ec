-- The ids of the activities in doubt that a resume settles: the one that it names, by id or else by name. With no name,
-- a retry settles them all, and a result the only one.
create function noeta._settle_doubt(task noeta._state, resume jsonb) returns text[]
language plpgsql immutable as $$
declare
  named text := resume ->> 'activity';
  field text := case when task.in_doubt @> jsonb_build_array(jsonb_build_object('id', named)) then 'id' else 'name' end;
  ids text[];
  listed text;
begin
  select
    array_agg(a ->> 'id') filter (where named is null or a ->> field = named),
    left(string_agg(format('%s (id %s)', a ->> 'name', a ->> 'id'), ', '), 1000)
  into ids, listed
  from jsonb_array_elements(task.in_doubt) a;

  if ids is null then
    raise 'task %: "%" is not in doubt; in doubt: %', task.task_id, named, coalesce(listed, 'nothing')
      using errcode = '22023';
  elsif cardinality(ids) > 1 and (named is not null or resume ->> 'action' = 'result') then
    raise 'task %: say which activity this is for, by a name or id that only it has: %', task.task_id, listed
      using errcode = '22023';
  end if;
  return ids;
end
$$;
