create function noeta.matches_wake(wait jsonb, item jsonb) returns boolean
language plpgsql stable as $$
declare
  type text := item ->> 'type';
  arms jsonb;
begin
  if type = 'Cancel' then
    return true;
  elsif type = 'TimerFired' and noeta._time('(none)', 'fire_at', item -> 'fire_at')
    >= noeta._time('(none)', 'until', wait -> 'until') then
    return true;
  elsif wait ->> 'on' = 'any' and jsonb_typeof(wait -> 'of') = 'array' then
    arms := wait -> 'of';
    for i in 0 .. jsonb_array_length(arms) - 1 loop
      if noeta.matches_wake(arms -> i, item) then
        return true;
      end if;
    end loop;
  end if;

  return coalesce(
    case wait ->> 'on'
      when 'input' then type is not null
      when 'message' then type = 'Say'
      when 'approval' then type = 'Answer' and wait -> 'ids' ? (item ->> 'request_id')
      when 'question' then type = 'Answer' and wait -> 'ids' ? (item ->> 'request_id')
      when 'signal' then type = 'External' and wait -> 'ids' ? (item ->> 'name')
      when 'children' then type = 'ChildEnded' and wait -> 'ids' ? (item ->> 'child_id')
      when 'group' then type = 'ChildEnded' and wait -> 'ids' ? (item ->> 'group')
    end,
    false
  );
end
$$;

comment on function noeta.matches_wake is
'Whether an item meets a wait. It reads no table, and looks at identity fields only.

| `on` | Met by |
|---|---|
| `input` | any item |
| `message` | a `Say` |
| `approval`, `question` | an `Answer` whose `request_id` is in `ids` |
| `signal` | an `External` whose `name` is in `ids` |
| `children` | a `ChildEnded` whose `child_id` is in `ids` |
| `group` | a `ChildEnded` whose `group` is in `ids` |
| `timer` | its `until`, as below |
| `any` | whatever meets one of the waits in `of` |
| every wait | a `Cancel`; a `TimerFired` whose `fire_at` is at or after `until` |

The kernel adds two conditions: `children` and `group` are met only when all those children have ended, and `input`
only by an item that was sent with `wake`.';
