-- Whether an item meets a wait whatever else has happened. One child's end may not, and a quiet item meets no input.
create function noeta._surely_meets(wait jsonb, item jsonb) returns boolean
language sql stable as $$
  select exists (
    select from jsonb_array_elements(noeta._arms(wait) || jsonb_build_object('until', wait -> 'until')) arm
    where noeta.matches_wake(arm, item) and case arm ->> 'on'
      when 'input' then item -> 'wake' is distinct from 'false'
      else item ->> 'type' <> 'ChildEnded'
    end
  )
$$;
